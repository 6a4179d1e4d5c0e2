"""The readers of archives and tables."""

__all__: list[str] = []
