"""The model gateway. `gateway.py` takes every model call through these stages:

1. `endpoint.py` picks a `Dialect` from `protocols/`, which decodes the harness's request into the chat format.
2. `chat.py` keeps only what is safe to pass on, and `variant.py` makes the changes of the cell's variants.
3. `trace/` records the request. `replay.py` in a fork, or `script.py` in a probe, may answer in place of stages 4 to 6.
4. `repairs.py` puts back lost reasoning and mends tool calls, and `fitting.py` fits the request to the model.
5. `retrying.py` waits for the rate limit and for the budgets of `spending.py`. It retries, and assigns the blame.
6. `provider.py` makes each try through LiteLLM, and `failures.py` classifies a failure.
7. `trace/` records the reply, and the dialect encodes it for the harness.
"""
