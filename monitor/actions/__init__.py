"""What the sidecar does to the world: metrics, alerts, stopping processes."""
