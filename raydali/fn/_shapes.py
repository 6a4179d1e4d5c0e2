"""Operators that rearrange arrays."""

from raydali.fn._fill import constant

__all__ = ["constant"]
