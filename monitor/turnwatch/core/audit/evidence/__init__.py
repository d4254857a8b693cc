"""Works out which checks an agent's commands ran, and how each came out."""
