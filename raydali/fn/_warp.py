"""Operators that warp images."""

__all__: list[str] = []
