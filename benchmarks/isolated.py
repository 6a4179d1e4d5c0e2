"""One measurement in a process of its own, so that contenders share no threads or memory."""

import subprocess
import sys

from tqdm import tqdm

_MARK = "measured:"  # libraries print too


def report(*figures: float) -> None:
    """Hands the figures to the process that called `measured`."""
    print(_MARK, *figures, flush=True)


def measured(name: str, command: list[str]) -> list[float]:
    done = subprocess.run(command, capture_output=True, text=True)
    _, mark, figures = done.stdout.rpartition(_MARK)
    if not mark:
        sys.exit(f"{name} failed:\n{done.stderr}")
    if done.returncode:  # Ray Data's threads can outlive Ray, and then abort the process
        tqdm.write(f"{name} was measured, and then exited with {done.returncode}.", sys.stderr)
    return [float(figure) for figure in figures.splitlines()[0].split()]
