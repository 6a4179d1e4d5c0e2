"""Operators that read by name."""
