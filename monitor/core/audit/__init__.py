"""Claims, evidence, verdicts and scope."""
