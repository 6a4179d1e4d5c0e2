"""Images per second of each contender: interleaved runs, each in a process of its own."""

import argparse
import math
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from chart import bars
from contenders import CONTENDERS, CORES, Batches, Job
from dataset import listing, scaled
from isolated import measured, report
from tqdm import tqdm

EPOCH = 20_000  # a small dataset is repeated, so that no contender pays for short epochs
CACHED_FILES = 250  # but not for a cache, which would hold each file many times over
WARM_UP_S = 2

BARE = "libjpeg-turbo, decode only"
PEERS = ["DALI", "PyTorch DataLoader", "Ray Data"]
TRAINING = ["raydali", "raydali, loaders", "raydali, cached", BARE, *PEERS]
VALIDATION = ["raydali", "raydali, cached", *PEERS]
# Each case's images, its settings and its contenders.
CASES: dict[str, tuple[str, dict[str, Any], list[str]]] = {
    "Training": ("given", {}, TRAINING),
    "Validation": ("given", {"training": False}, VALIDATION),
    "Training, 4 MP": ("large", {}, TRAINING),
    "Validation, 4 MP": ("large", {"training": False}, VALIDATION),
    "32 x 32": ("small", {"side": 32, "batch": 512}, ["raydali", *PEERS]),
    "Training, batches of 256": ("given", {"batch": 256}, ["raydali", "raydali, loaders", "DALI"]),
}
# For each recipe, at either size: a contender, whom it is held against, and the least ratio.
TARGETS: dict[str, list[tuple[str, str, float]]] = {
    "Training": [
        ("raydali", "DALI", 2.5),
        ("raydali", BARE, 0.85),
        ("raydali, loaders", "raydali", 0.9),
        ("raydali, cached", "DALI", 8),
    ],
    "Validation": [("raydali, cached", "DALI", 20)],
    "32 x 32": [("raydali", "DALI", 2)],
}


def rate(batches: Batches, job: Job, seconds: float, least: int = 0) -> float:
    """The consumer takes batches as fast as they come, so after the warm-up no queue is full."""
    images, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < seconds or images < least:
        batch = next(batches)
        assert (batch.dtype, batch.shape[1:]) == (torch.float32, (3, job.side, job.side))
        assert batch[:, :, -1, -1].isfinite().all()
        images += len(batch)
    return images / elapsed


def measure(case: str, name: str, folder: Path, seconds: float) -> tuple[float, float]:
    """The rate, and the seconds from importing the library to its first batch."""
    torch.set_num_threads(1)
    cached = "cached" in name
    paths, labels = listing(folder, 1 if cached else EPOCH)
    kept = slice(CACHED_FILES if cached else None)
    job = Job(paths[kept], labels[kept], **CASES[case][1])
    if name == BARE:
        import bare_decode

        return bare_decode.rate(job, seconds), math.nan
    began, batches = time.perf_counter(), CONTENDERS[name](job)
    next(batches)
    start = time.perf_counter() - began
    rate(batches, job, WARM_UP_S, least=2 * CACHED_FILES if cached else 4 * job.batch)
    # Batches come in bursts, so a slow contender runs for longer, until they average out.
    return rate(batches, job, seconds, least=12 * job.batch), start


def compare(options: argparse.Namespace, scratch: Path) -> None:
    cases = {case: CASES[case] for case in options.case or CASES}
    folders = {"given": options.folder}
    for kind, size in {"large": _four_megapixels, "small": lambda *_: (32, 32)}.items():
        if any(images == kind for images, *_ in cases.values()):
            folders[kind] = scaled(options.folder, scratch / kind, size)
    rates: dict[tuple[str, str], list[float]] = defaultdict(list)
    starts: dict[tuple[str, str], list[float]] = defaultdict(list)
    runs = [(case, name) for case, (*_, names) in cases.items() for name in names]
    for case, name in tqdm(runs * options.rounds, unit="run", disable=None):
        own = [f"--seconds={options.seconds}", f"--case={case}", f"--only={name}"]
        command = [sys.executable, __file__, str(folders[cases[case][0]]), *own]
        speed, start = measured(name, command)
        rates[case, name].append(speed)
        starts[case, name].append(start)

    medians = {run: statistics.median(own) for run, own in rates.items()}
    print(f"{CORES} cores, medians of {options.rounds} runs of {options.seconds:g} s or more\n")
    print("| Case | | Images/s | Range | Times DALI | First batch |\n|---|---|--:|--:|--:|--:|")
    for (case, name), median in medians.items():
        spread = f"{min(rates[case, name]):,.0f} to {max(rates[case, name]):,.0f}"
        began = "" if name == BARE else f"{statistics.median(starts[case, name]):.2f} s"
        ratio = median / medians[case, "DALI"]
        print(f"| {case} | {name} | {median:,.0f} | {spread} | {ratio:.2f} | {began} |")
    print("\n| Case | | Against | Ratio | Target |\n|---|---|---|--:|--:|")
    for case in cases:
        for name, other, least in TARGETS.get(case.removesuffix(", 4 MP"), ()):
            ratio = medians[case, name] / medians[case, other]
            print(f"| {case} | {name} | {other} | {ratio:.2f} | {least} |")
    if options.chart:
        first = {name: median for (case, name), median in medians.items() if case == runs[0][0]}
        options.chart.write_text(
            bars(f"{runs[0][0]}, in images per second on {CORES} cores", first)
        )


def _four_megapixels(width: int, height: int) -> tuple[int, int]:
    factor = math.sqrt(4e6 / (width * height))
    return round(width * factor), round(height * factor)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, default=6)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--case", choices=CASES, action="append", help="default: all")
    parser.add_argument("--only", choices=TRAINING, help="one run of it, on the folder as it is")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the first case in")
    options = parser.parse_args()
    if options.only:
        case = (options.case or ["Training"])[0]
        report(*measure(case, options.only, options.folder, options.seconds))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            compare(options, Path(scratch))
