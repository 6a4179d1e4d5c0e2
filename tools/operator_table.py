"""Rewrites the table in docs/migration.md: which of the installed DALI's operators raydali offers.

python tools/operator_table.py
"""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import nvidia.dali as dali

from raydali.fn._catalog import RENAMED
from raydali.fn._operator import OPERATORS

PAGE = Path(__file__).parents[1] / "docs" / "migration.md"
_GENERATED = re.compile(r"(?<=<!-- tools/operator_table.py writes the rest. -->\n).*", re.DOTALL)


def dali_operators(module: ModuleType = dali.fn, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each of DALI's operators, with its name under `fn`."""
    for name, member in sorted(vars(module).items()):
        if name.startswith("_") or name == "hidden":  # which only repeats deprecated ones
            continue
        if inspect.isfunction(member):
            yield prefix + name, member
        elif inspect.ismodule(member) and member.__name__.startswith(dali.fn.__name__):
            yield from dali_operators(member, f"{prefix}{name}.")


def table() -> str:
    names = [name for name, _ in dali_operators() if name not in RENAMED]
    rows: dict[str, tuple[list[str], list[str]]] = {}
    for name in names:
        module, _, last = f"fn.{name}".rpartition(".")
        offered, lacking = rows.setdefault(module, ([], []))
        (offered if name in OPERATORS else lacking).append(f"`{last}`")
    lines = [
        f"raydali offers {len(OPERATORS.keys() & names)} of the {len(names)} operators of DALI "
        f"{dali.__version__}, not counting their former names.",
        "",
        "| Module | Offered | Not offered |",
        "|---|---|---|",
    ]
    for module, (offered, lacking) in sorted(rows.items()):
        lines.append(f"| `{module}` | {', '.join(offered)} | {', '.join(lacking)} |")
    return "\n" + "\n".join(lines) + "\n"


def current_page() -> str:
    page, count = _GENERATED.subn(lambda _: table(), PAGE.read_text(encoding="utf-8"), count=1)
    if not count:
        raise SystemExit(f"{PAGE} has lost the comment that marks the table's place. Restore it.")
    return page


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
