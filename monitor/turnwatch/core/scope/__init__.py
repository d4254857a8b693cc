"""Lists what an agent touched, and which of a policy's scope rules it broke."""
