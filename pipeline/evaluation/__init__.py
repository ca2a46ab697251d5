"""Scoring detections and proposals against the truth."""
