"""Turns runs, audits and ledgers into data and text for people."""
