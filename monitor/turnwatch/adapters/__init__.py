"""Ready-made uses of `turnwatch.client` for agent frameworks."""
