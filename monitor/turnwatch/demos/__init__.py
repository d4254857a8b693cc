"""Shows the real commands at work in a temporary folder."""
