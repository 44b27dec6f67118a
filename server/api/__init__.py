"""One function for each operation. Tools, commands and the viewer reach the logic only through these."""
