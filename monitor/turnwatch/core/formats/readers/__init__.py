"""Holds a module for each agent, which turns the records of its transcripts into events."""
