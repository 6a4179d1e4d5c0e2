"""The reader of NumPy files."""

__all__: list[str] = []
