"""Boxes: overlap, coding and suppression."""
