"""Results as pictures and pages. matplotlib and Jinja are slow to import, so functions import them when called."""
