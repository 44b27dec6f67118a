"""The MCP server: its tools, resources and prompts, on stdio and over HTTP."""
