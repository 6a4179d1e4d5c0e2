"""Operators that rearrange tensors."""

__all__: list[str] = []
