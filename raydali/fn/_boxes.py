"""Operators on bounding boxes and coordinates."""

__all__: list[str] = []
