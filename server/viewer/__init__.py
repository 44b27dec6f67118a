"""The page that shows results: as a live viewer, as an MCP App, and as a report file that records the answers."""
