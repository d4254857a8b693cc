"""Starting a command, and staying out of its way."""
