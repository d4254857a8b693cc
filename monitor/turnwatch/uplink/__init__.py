"""A sidecar's side of a fleet: reporting to the collector, and taking its grants and orders."""
