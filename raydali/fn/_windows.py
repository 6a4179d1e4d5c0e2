"""Operators that slice, pad, paste and erase."""

__all__: list[str] = []
