"""Typed records, settings and errors."""
