"""Pure functions of integers: which sample, with which random draws, goes where.

Stored checkpoints depend on every bit of these results, which golden tests hold still.
"""
