"""A file share."""
