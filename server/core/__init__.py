"""What the rest of the server stands on: settings, the context of a call, suites, models and paging."""
