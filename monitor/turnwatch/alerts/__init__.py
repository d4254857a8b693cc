"""The alert, its delivery, and one module for each kind of receiver."""
