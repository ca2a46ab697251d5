"""Workspaces, presets, demo scenes, studies and reports."""
