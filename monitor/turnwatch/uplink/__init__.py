"""Reports a sidecar's runs to the collector of a fleet, and takes its grants and orders."""
