"""Sandboxes: their backends, the supervisor inside them, and the software installed for them."""
