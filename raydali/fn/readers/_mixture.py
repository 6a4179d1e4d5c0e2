"""Several datasets as one."""

__all__: list[str] = []
