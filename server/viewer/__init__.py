"""The live viewer: answering the page's queries from the store, with the functions behind the tools."""
