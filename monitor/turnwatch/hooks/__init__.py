"""Has the program that agents call, the sidecar's answers to it, and its installer."""
