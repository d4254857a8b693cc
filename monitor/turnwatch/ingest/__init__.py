"""Reads transcripts as they grow, and passes what is found in them to the runs and the store."""
