"""Operators that make affine matrices."""
