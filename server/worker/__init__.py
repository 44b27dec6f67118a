"""The detached process that runs one run. It has the keys; the store and the sandboxes never do."""
