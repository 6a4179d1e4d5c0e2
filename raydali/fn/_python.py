"""Python functions as operators."""

__all__: list[str] = []
