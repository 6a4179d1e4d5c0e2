"""Putting users' text on a terminal."""


def harmless(text: str) -> str:
    """`text` on one line, with what a terminal would act on or cannot show spelled as escapes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
