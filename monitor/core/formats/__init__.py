"""Records to events: one module an agent."""
