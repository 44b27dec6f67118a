"""The apps' browser interface: a Chromium that the worker starts, which can reach only the apps' pages."""
