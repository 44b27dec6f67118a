"""A simulated mail app and calendar. They run in the worker, so an agent changes them only as a user could."""
