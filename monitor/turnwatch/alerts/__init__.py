"""Defines alerts and delivers them, with one module for each kind of receiver."""
