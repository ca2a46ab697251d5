"""Whole detectors, from an image to its detections, and their one file."""
