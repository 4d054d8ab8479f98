"""Outcomes as text, JSON, Markdown, TSV and HTML."""
