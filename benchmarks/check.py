"""Images per second of `raydali check`, and of DALI decoding the same files on the same cores."""

import argparse
import contextlib
import io
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from dataset import listing
from nvidia import dali

from raydali.cli import main

CORES = len(os.sched_getaffinity(0))
BATCH = 64


def check(file_list: str, count: int) -> float:
    """The seconds of the whole command, with its listing."""
    began = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()) as output:
        main(["check", file_list])
    assert f"Checked {count:,} samples" in output.getvalue()
    return time.perf_counter() - began


def decode(file_list: str, count: int) -> float:
    """The seconds of DALI's batches alone. It gets its listing and its building for free."""
    with dali.Pipeline(BATCH, CORES, device_id=None) as pipe:
        files, _ = dali.fn.readers.file(file_list=file_list, file_root="/")
        pipe.set_outputs(dali.fn.decoders.image(files))
    pipe.build()
    began = time.perf_counter()
    for _ in range(count // BATCH):
        pipe.run()
    return time.perf_counter() - began


def compare(folder: Path, seconds: float, rounds: int) -> None:
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as file_list:

        def listed(batches: int) -> int:
            paths = listing(folder, batches * BATCH)[0][: batches * BATCH]
            Path(file_list.name).write_text("".join(f"{path} 0\n" for path in paths))
            return len(paths)

        runs: dict[str, Callable[[str, int], float]] = {"raydali check": check, "DALI, CPU": decode}
        warm_up = max(run(file_list.name, listed(8)) for run in runs.values())
        count = listed(max(int(8 * seconds / warm_up), 1))
        rates: dict[str, list[float]] = {name: [] for name in runs}
        for name, run in [*runs.items()] * rounds:
            rates[name].append(count / run(file_list.name, count))

    print(f"{CORES} cores, medians of {rounds} runs over {count:,} files\n")
    print("| | Images/s | Range | Times DALI |\n|---|--:|--:|--:|")
    for name, own in rates.items():
        median, theirs = statistics.median(own), statistics.median(rates["DALI, CPU"])
        spread = f"{min(own):,.0f} to {max(own):,.0f}"
        print(f"| {name} | {median:,.0f} | {spread} | {median / theirs:.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    compare(options.folder, options.seconds, options.rounds)
