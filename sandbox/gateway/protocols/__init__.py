"""The protocols that harnesses speak. Each is translated to and from the chat format."""
