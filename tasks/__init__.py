"""What is to be done: the shared records, one reader per format, slices, and the bundled suites."""
