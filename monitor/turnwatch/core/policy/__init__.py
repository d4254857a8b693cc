"""Defines policies, checks them for mistakes, and applies their rules to runs."""
