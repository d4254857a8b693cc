"""The collector gives many sidecars one view, one kill cap and one budget."""
