"""The model gateway. Every model call passes through these stages:

1. `endpoint.py` picks the `Dialect` of the harness's protocol, which decodes the request into the chat format.
2. `chat.py` keeps only what is safe to pass on, and `reasoning.py` puts back the reasoning that was lost.
3. `fitting.py` fits the request to the model, and `adaptations.py` leaves out what the provider has refused.
4. `provider.py` makes the call, and `failures.py` classifies a failure.
5. `gateway.py` retries, counts the cost, and records the exchange in `trace/`.
"""
