"""Data that comes from Python code."""

__all__: list[str] = []
