"""The model gateway. Every model call passes through it, to be forwarded, retried, paid for and recorded."""
