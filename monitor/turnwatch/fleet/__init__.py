"""The collector: one view, one kill cap and one budget for many sidecars."""
