"""Measurements behind the figures in docs/. Each module is a command that prints Markdown."""
