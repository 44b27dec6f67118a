"""Reading and writing results as files: one module or package for each format. Imports start at `importing.py`."""
