"""The apps as web pages. They are forms and links with no script, over the same operations as the tools."""
