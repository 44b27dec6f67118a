"""A task's simulated web: its sites, and a search engine over them."""
