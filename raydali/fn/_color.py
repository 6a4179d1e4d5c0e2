"""Operators that change colours."""

__all__: list[str] = []
