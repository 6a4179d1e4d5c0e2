"""Test data, a pipeline to run on it, and ways to compare streams of batches."""

import io
import itertools
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from raydali import Pipeline, fn, pipeline_def

REPOSITORY = Path(__file__).parents[1]
STORE_BYTES = 300_000_000  # for each Ray node


def picture(height, width, seed=0, noise=12):
    """Smooth colours, hard edges and grain, as a photograph has them."""
    random = np.random.default_rng(seed)
    coarse = Image.fromarray(random.integers(0, 256, (5, 7, 3), np.uint8))
    pixels = np.asarray(coarse.resize((width, height), Image.BICUBIC), float)
    pixels[height // 3 : height // 2, width // 4 : width // 2] = random.integers(0, 256, 3)
    return np.clip(pixels + random.normal(0, noise, pixels.shape), 0, 255).astype(np.uint8)


def encode(pixels, format="JPEG", mode=None, **options):
    image = Image.fromarray(pixels)
    file = io.BytesIO()
    (image.convert(mode) if mode else image).save(file, format, **options)
    return file.getvalue()


def make_dataset(root, count):
    for index in range(count):
        folder = root / f"class{index * 3 // count}"
        folder.mkdir(parents=True, exist_ok=True)
        pixels = picture(40 + index % 7 * 9, 48 + index % 5 * 13, index)
        (folder / f"{index:04}.jpg").write_bytes(encode(pixels, subsampling=index % 3))
    return root


def write_files(folder, contents):
    paths = [folder / f"{number}.jpg" for number in range(len(contents))]
    for path, data in zip(paths, contents, strict=True):
        path.write_bytes(data)
    return [str(path) for path in paths]


@pipeline_def(batch_size=4, num_threads=2, seed=7)
def training(root, size=16, **reader):
    reader = {"random_shuffle": True, "name": "Reader"} | reader
    files, labels = fn.readers.file(file_root=root, **reader)
    images = fn.random_resized_crop(fn.decoders.image(files), size=size)
    return fn.crop_mirror_normalize(images, mean=128, std=64, mirror=fn.random.coin_flip()), labels


def run(graph, paths, batch_size=None, **settings):
    """Each output of `graph(encoded files)` as a list of arrays, for one batch."""
    with Pipeline(batch_size or len(paths), **{"num_threads": 2, "seed": 1} | settings) as pipe:
        outputs = graph(fn.readers.file(files=paths)[0])
        pipe.set_outputs(*(outputs if isinstance(outputs, tuple | list) else [outputs]))
    return [[np.asarray(sample) for sample in output] for output in pipe.run()]


def samples(batch):
    """All that a batch says of each of its samples, in a form that compares exactly."""
    info = batch.info
    data = [[(t.dtype, *t.shape(), np.asarray(t).tobytes()) for t in output] for output in batch]
    return list(zip(itertools.repeat(info.epoch), info.index.tolist(), info.valid.tolist(), *data))


def take(shard, steps):
    """The next batches, across epochs."""
    return [samples(next(iter(shard))) for _ in range(steps)]


def take_global(shards, steps):
    """The next global batches, with the ranks' samples dealt back together."""
    by_step = zip(*(take(shard, steps) for shard in shards), strict=True)
    rounds = (itertools.chain.from_iterable(itertools.zip_longest(*step)) for step in by_step)
    return [[sample for sample in dealt if sample] for dealt in rounds]


def eventually(condition, seconds=120):
    """Waits for `condition()` to be true, and returns it. The limit only ends a failing test."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def pids(cluster):
    return [loader.pid for loader in cluster.status().loaders]


def refilled(cluster, lost):
    """Waits until the pool is whole again, without the loaders `lost`."""
    wanted = cluster.status().wanted
    eventually(lambda: len(set(pids(cluster)) - set(lost)) == wanted)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def python(*arguments, **options):
    """Runs Python to a successful end, and returns what it printed."""
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
