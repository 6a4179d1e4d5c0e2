"""`raydali bench`: how fast a pipeline runs."""

import argparse
import contextlib
import itertools
import time
from collections.abc import Iterator

from tqdm import tqdm

import raydali
from raydali._native import INSTRUCTION_SET
from raydali._recipes import imagenet_training

_WARM_UP_S = 1.0


def add_to(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    about = "measure how fast the ImageNet training recipe runs on your images"
    bench = commands.add_parser("bench", help=about, description=about)
    bench.set_defaults(command=_bench)
    bench.add_argument("folder", metavar="FOLDER", help="of images, or of class folders")
    bench.add_argument(
        "--loaders", type=int, default=0, metavar="N", help="loader actors (default: in process)"
    )
    bench.add_argument(
        "--threads", type=int, metavar="N", help="default: one per core, or one per loader"
    )
    bench.add_argument("--batch-size", type=int, default=64, metavar="N", help="default: 64")
    bench.add_argument("--seconds", type=_seconds, default=10, metavar="S", help="default: 10")


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < 1e9:
            return float(text)
    raise argparse.ArgumentTypeError(f"give a number above 0, not {text!r}")


def _bench(options: argparse.Namespace) -> None:
    threads = 1 if options.loaders and options.threads is None else options.threads
    pipe = imagenet_training(
        file_root=options.folder, batch_size=options.batch_size, num_threads=threads
    )
    where = f"on {options.loaders} loaders" if options.loaders else "in process"
    print(
        f"{pipe.epoch_size('Reader'):,} images: decode, crop and resize to 224, flip, normalise."
        f"\nRunning {where}, {pipe.num_threads} thread(s) each, with {INSTRUCTION_SET} kernels.",
        flush=True,
    )
    policy = raydali.LastBatchPolicy.PARTIAL
    with contextlib.ExitStack() as stack:
        if options.loaders:
            cluster = raydali.Cluster(options.loaders, cpus_per_loader=pipe.num_threads)
            shard = stack.enter_context(cluster).serve(pipe, last_batch_policy=policy).shard(0, 1)
        else:
            shard = pipe.shard(last_batch_policy=policy)
        batches = itertools.chain.from_iterable(itertools.repeat(stack.enter_context(shard)))
        _rate(batches, min(_WARM_UP_S, options.seconds), show=False)
        rate = _rate(batches, options.seconds, show=True)
    print(f"{rate:,.0f} images/s")


def _rate(batches: Iterator[raydali.Batch], seconds: float, show: bool) -> float:
    layout = "{percentage:3.0f}%|{bar}| {elapsed}{postfix}"
    images, elapsed, began = 0, 0.0, time.perf_counter()
    with tqdm(total=seconds, bar_format=layout, disable=not show) as bar:
        while elapsed < seconds:
            images += int(next(batches).info.valid.sum())
            elapsed = time.perf_counter() - began
            bar.set_postfix_str(f"{images / elapsed:,.0f} images/s", refresh=False)
            bar.update(min(elapsed, seconds) - bar.n)
    return images / elapsed
