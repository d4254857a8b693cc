"""What was spent: each response is counted once, and priced when a total is asked for."""
