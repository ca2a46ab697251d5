"""Jinja2 templates, with the style sheet and script that every page embeds."""
