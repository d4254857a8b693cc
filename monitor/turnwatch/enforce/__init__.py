"""Carries out what the lifecycle decides, and tells it of caps, orders and the time."""
