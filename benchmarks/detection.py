"""Images per second of SSD300's training recipe, the same text on raydali and on DALI's CPU."""

import argparse
import importlib
import itertools
import json
import math
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from isolated import measured, report

LIBRARIES = {"raydali": "raydali", "DALI, CPU": "nvidia.dali"}
BATCH = 64
EPOCH = 10_000  # a small dataset is repeated, so that no contender pays for short epochs
WARM_UP_S = 2
SIDE = 300


def default_boxes() -> list[float]:
    """The left, top, right and bottom of SSD300's 8,732 anchors."""
    grids, steps = (38, 19, 10, 5, 3, 1), (8, 16, 32, 64, 100, 300)
    scales = (21, 45, 99, 153, 207, 261, 315)
    ratios = ([2], [2, 3], [2, 3], [2, 3], [2], [2])
    boxes = []
    for level, (grid, step) in enumerate(zip(grids, steps, strict=True)):
        small, large = scales[level], math.sqrt(scales[level] * scales[level + 1])
        sizes = [(small, small), (large, large)]
        for root in map(math.sqrt, ratios[level]):
            sizes += [(small * root, small / root), (small / root, small * root)]
        for size, row, column in itertools.product(sizes, range(grid), range(grid)):
            boxes.append([(column + 0.5) * step, (row + 0.5) * step, *size])
    centres, extents = np.hsplit(np.clip(np.array(boxes) / SIDE, 0, 1), 2)
    return [float(x) for x in np.hstack([centres - extents / 2, centres + extents / 2]).flat]


def recipe(library: Any, images: Path, annotations: Path, threads: int) -> Any:
    fn, types = library.fn, library.types
    with library.Pipeline(BATCH, threads, device_id=None, seed=1, exec_dynamic=True) as pipe:
        files, boxes, labels = fn.readers.coco(
            file_root=str(images),
            annotations_file=str(annotations),
            skip_empty=True,
            ratio=True,
            ltrb=True,
            shuffle_after_epoch=True,
        )
        corner, size, boxes, labels = fn.random_bbox_crop(
            boxes,
            labels,
            aspect_ratio=[0.5, 2.0],
            thresholds=[0, 0.1, 0.3, 0.5, 0.7, 0.9],
            scaling=[0.3, 1.0],
            num_attempts=50,
        )
        pixels = fn.decoders.image_slice(files, corner, size)
        pixels = fn.resize(pixels, size=[SIDE, SIDE], min_filter=types.INTERP_TRIANGULAR)
        pixels = fn.hsv(
            pixels,
            hue=fn.random.uniform(range=[-0.5, 0.5]),
            saturation=fn.random.uniform(range=[0.5, 1.5]),
            dtype=types.FLOAT,
        )
        pixels = fn.brightness_contrast(
            pixels,
            brightness=fn.random.uniform(range=[0.875, 1.125]),
            contrast=fn.random.uniform(range=[0.5, 1.5]),
            contrast_center=128,
            dtype=types.UINT8,
        )
        flip = fn.random.coin_flip()
        pixels = fn.crop_mirror_normalize(
            pixels,
            crop=(SIDE, SIDE),
            mean=[0.485 * 255, 0.456 * 255, 0.406 * 255],
            std=[0.229 * 255, 0.224 * 255, 0.225 * 255],
            mirror=flip,
        )
        boxes = fn.bb_flip(boxes, ltrb=True, horizontal=flip)
        pipe.set_outputs(pixels, *fn.box_encoder(boxes, labels, anchors=default_boxes()))
    return pipe


def repeated(annotations: Path) -> dict[str, Any]:
    """The annotations, with each image listed under new ids until there are `EPOCH` of them."""
    once: dict[str, Any] = json.loads(annotations.read_text())
    stride = 1 + max(image["id"] for image in once["images"])
    shifts = range(0, stride * math.ceil(EPOCH / len(once["images"])), stride)
    return once | {
        key: [entry | {field: entry[field] + shift} for shift in shifts for entry in once[key]]
        for key, field in (("images", "id"), ("annotations", "image_id"))
    }


def rate(pipe: Any, seconds: float) -> float:
    """Samples are read where they lie, so that neither library pays for a copy."""
    images, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < seconds:
        pixels, boxes, labels = (np.asarray(output[BATCH - 1]) for output in pipe.run())
        assert (pixels.shape, boxes.shape) == ((3, SIDE, SIDE), (8732, 4))
        assert pixels.dtype == np.float32
        assert np.isfinite(pixels[:, -1, -1]).all()
        assert labels.any()
        images += BATCH
    return images / elapsed


def measure(name: str, folder: Path, seconds: float, threads: int) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        annotations = Path(scratch) / "instances.json"
        annotations.write_text(json.dumps(repeated(folder / "instances.json")))
        pipe = recipe(
            importlib.import_module(LIBRARIES[name]), folder / "images", annotations, threads
        )
        pipe.run()
        rate(pipe, WARM_UP_S)
        return rate(pipe, seconds)


def compare(folder: Path, seconds: float, threads: int, rounds: int) -> None:
    """Interleaved runs, each in a process of its own."""
    rates: dict[str, list[float]] = {name: [] for name in LIBRARIES}
    for name in [*LIBRARIES] * rounds:
        options = [f"--seconds={seconds}", f"--threads={threads}", f"--only={name}"]
        command = [sys.executable, __file__, str(folder), *options]
        rates[name].append(measured(name, command)[0])

    medians = {name: statistics.median(runs) for name, runs in rates.items()}
    print(f"{threads} threads, medians of {rounds} runs of {seconds:g} s\n")
    print("| | Images/s | Range | Times DALI |\n|---|--:|--:|--:|")
    for name, median in medians.items():
        spread = f"{min(rates[name]):,.0f} to {max(rates[name]):,.0f}"
        print(f"| {name} | {median:,.0f} | {spread} | {median / medians['DALI, CPU']:.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with images/ and COCO's instances.json")
    parser.add_argument("--seconds", type=float, default=7)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--only", choices=LIBRARIES, help="one run of one contender")
    given = parser.parse_args()
    if given.only:
        report(measure(given.only, given.folder, given.seconds, given.threads))
    else:
        compare(given.folder, given.seconds, given.threads, given.rounds)
