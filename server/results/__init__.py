"""Reading one run or one cell: its status, its grade, its trace and its files."""
