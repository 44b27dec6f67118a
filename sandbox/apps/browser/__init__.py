"""The browser way in: Chromium, in the worker, that can reach the apps' pages and nothing else."""
