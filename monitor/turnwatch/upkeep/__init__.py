"""Prunes the state folder, and exports it at shutdown."""
