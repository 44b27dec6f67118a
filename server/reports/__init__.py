"""Results as pictures and pages. matplotlib and Jinja are slow to import, so each use does it."""
