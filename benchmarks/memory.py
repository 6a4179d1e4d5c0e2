"""Resident memory of a rank and of its loaders over 20 epochs, and of the order of a billion."""

import argparse
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import psutil
from dataset import listing

import raydali
from raydali._order.order import Order
from raydali._recipes import imagenet_training
from raydali.plugin.pytorch import DALIClassificationIterator

EPOCHS = 20


def watch(shard: raydali.Shard, pids: dict[str, int]) -> None:
    """Prints each process's resident set, which includes the object store's pages that it maps."""
    processes = [psutil.Process(pid) for pid in pids.values()]
    batches = DALIClassificationIterator(shard)
    peaks = [
        np.max([[each.memory_info().rss for each in processes] for _ in batches], axis=0) / 1e6
        for _ in range(EPOCHS)
    ]
    for name, sizes in zip(pids, np.transpose(peaks), strict=True):
        second, most = sizes[1], sizes[1:].max()
        print(
            f"| {name} | {second:.0f} | {sizes[-1]:.0f} | {most:.0f} | {most / second - 1:+.1%} |"
        )


def order_bytes(size: int) -> int:
    tracemalloc.start()
    Order(size, random_shuffle=True).indices(0, 0, np.arange(size - 256, size), size)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epoch", type=int, default=1, help="repeat the files to this many")
    parser.add_argument("--only", choices=["process", "cluster"])
    options = parser.parse_args()
    paths, labels = listing(options.folder, options.epoch)
    pipe, own = imagenet_training(files=paths, labels=labels), psutil.Process().pid
    if options.only == "process":
        watch(pipe.shard(), {"A rank, in process": own})
    elif options.only == "cluster":
        with raydali.Cluster(2) as cluster:
            loaders = {f"Loader {n}": each.pid for n, each in enumerate(cluster.status().loaders)}
            watch(cluster.serve(pipe).shard(), {"A rank, on a cluster": own} | loaders)
    else:
        print(f"Peak resident MB in epochs of {len(paths):,} samples\n")
        print(f"| | Epoch 2 | Epoch {EPOCHS} | Most | Growth |\n|---|--:|--:|--:|--:|", flush=True)
        for only in ("process", "cluster"):
            subprocess.run([sys.executable, *sys.argv, f"--only={only}"], check=True)
        print()
        for size in (10**3, 10**9):
            print(
                f"Ordering 256 of {size:,} samples takes {order_bytes(size):,} bytes at its peak."
            )
