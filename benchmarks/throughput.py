"""Images per second of each contender: interleaved runs, each in a process of its own."""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch
from contenders import CONTENDERS, CORES, Batches
from dataset import listing
from tqdm import tqdm

EPOCH = 20_000  # a small dataset is repeated, so that no contender pays for short epochs
WARM_UP_S = 3


def rate(batches: Batches, seconds: float) -> float:
    """The consumer takes batches as fast as they come, so after the warm-up no queue is full."""
    images, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < seconds:
        batch = next(batches)
        assert (batch.dtype, batch.shape[1:]) == (torch.float32, (3, 224, 224))
        assert batch[:, :, -1, -1].isfinite().all()
        images += len(batch)
    return images / elapsed


def measure(name: str, folder: Path, seconds: float) -> float:
    torch.set_num_threads(1)
    batches = CONTENDERS[name](*listing(folder, EPOCH))
    next(batches)
    rate(batches, WARM_UP_S)
    return rate(batches, seconds)


def compare(folder: Path, seconds: float, rounds: int) -> None:
    rates: dict[str, list[float]] = {name: [] for name in CONTENDERS}
    for name in tqdm([*CONTENDERS] * rounds, unit="run", disable=None):
        command = [sys.executable, __file__, str(folder), f"--seconds={seconds}", f"--only={name}"]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{name} failed:\n{done.stderr}")
        rates[name].append(float(done.stdout.rpartition("rate:")[2].split()[0]))

    medians = {name: statistics.median(runs) for name, runs in rates.items()}
    print(f"{CORES} cores, medians of {rounds} runs of {seconds:g} s\n")
    print("| | Images/s | Range | Times DALI | Times Ray Data |\n|---|--:|--:|--:|--:|")
    for name, median in medians.items():
        spread = f"{min(rates[name]):,.0f} to {max(rates[name]):,.0f}"
        ratios = f"{median / medians['DALI, CPU']:.2f} | {median / medians['Ray Data']:.2f}"
        print(f"| {name} | {median:,.0f} | {spread} | {ratios} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=CONTENDERS, help="one run of one contender")
    options = parser.parse_args()
    if options.only:
        print("rate:", measure(options.only, options.folder, options.seconds))
    else:
        compare(options.folder, options.seconds, options.rounds)
