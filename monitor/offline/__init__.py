"""Finished transcripts: replay, reports and calibration."""
