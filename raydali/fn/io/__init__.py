"""Operators that read by name."""

from raydali.fn.io import file as file

__all__ = ["file"]
