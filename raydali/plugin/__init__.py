"""Iterators that yield a framework's own tensors."""
