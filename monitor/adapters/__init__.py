"""Ready-made uses of `monitor.client` for agent frameworks."""
