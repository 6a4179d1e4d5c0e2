"""The ImageNet training recipe on each loader, set up as its own documentation recommends.

Each takes the same paths and labels, and endlessly yields float32 batches of (N, 3, 224, 224).
"""

import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import torch
from torch.utils.dlpack import from_dlpack

import raydali
from raydali._recipes import MEAN, STD, imagenet_training
from raydali.plugin.pytorch import DALIClassificationIterator

Batches: TypeAlias = Iterator[torch.Tensor]

BATCH = 64
CORES = len(os.sched_getaffinity(0))
PARTIAL = raydali.LastBatchPolicy.PARTIAL  # no padding, so every sample is a valid one


def _epochs(shard: raydali.Shard) -> Batches:
    batches = DALIClassificationIterator(shard)
    while True:
        yield from (batch["data"] for (batch,) in batches)


def in_process(paths: list[str], labels: list[int]) -> Batches:
    pipe = imagenet_training(files=paths, labels=labels, batch_size=BATCH, num_threads=CORES)
    yield from _epochs(pipe.shard(last_batch_policy=PARTIAL))


def on_loaders(paths: list[str], labels: list[int]) -> Batches:
    pipe = imagenet_training(files=paths, labels=labels, batch_size=BATCH)
    with raydali.Cluster(num_loaders=CORES) as cluster:
        yield from _epochs(cluster.serve(pipe, last_batch_policy=PARTIAL).shard())


def dali(paths: list[str], labels: list[int]) -> Batches:
    from nvidia.dali import Pipeline, fn

    with Pipeline(BATCH, CORES, device_id=None, exec_dynamic=True) as pipe:
        files, classes = fn.readers.file(files=paths, labels=labels, random_shuffle=True)
        images = fn.resize(fn.decoders.image_random_crop(files), size=[224, 224])
        images = fn.crop_mirror_normalize(images, mean=MEAN, std=STD, mirror=fn.random.coin_flip())
        pipe.set_outputs(images, classes)
    while True:  # through DLPack, which spares DALI the copy that its own iterator makes
        yield from_dlpack(pipe.run()[0].as_tensor())


def _torchvision_recipe() -> Callable[[torch.Tensor], torch.Tensor]:
    """From the bytes of a file. It stays in 8-bit tensors, which is torchvision's fastest way."""
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    augment = v2.Compose(
        [
            v2.RandomResizedCrop(224, antialias=True),
            v2.RandomHorizontalFlip(),
            v2.ToDtype(torch.float32),
            v2.Normalize(MEAN, STD, inplace=True),
        ]
    )
    return lambda file: augment(decode_image(file, mode="RGB"))


def dataloader(paths: list[str], labels: list[int]) -> Batches:
    from torchvision.io import read_file

    recipe = _torchvision_recipe()

    class Images(torch.utils.data.Dataset[tuple[torch.Tensor, int]]):
        def __len__(self) -> int:
            return len(paths)

        def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
            return recipe(read_file(paths[index])), labels[index]

    loader = torch.utils.data.DataLoader(
        Images(), BATCH, shuffle=True, num_workers=CORES, persistent_workers=True
    )
    for _ in itertools.count():
        yield from (images for images, _ in loader)


def ray_data(paths: list[str], labels: list[int]) -> Batches:
    import numpy as np
    import ray

    def transform(batch: dict[str, Any]) -> dict[str, Any]:
        recipe = _torchvision_recipe()
        files = (torch.from_numpy(np.fromfile(path, np.uint8)) for path in batch["path"])
        return {
            "image": np.stack([recipe(file).numpy() for file in files]),
            "label": batch["label"],
        }

    ray.init(include_dashboard=False, object_store_memory=2 << 30, log_to_driver=False)
    ray.data.DataContext.get_current().enable_progress_bars = False
    rows = [{"path": path, "label": label} for path, label in zip(paths, labels, strict=True)]
    # Reading in the same task as decoding keeps the encoded and the full-size images out of the
    # object store, and shuffling only the blocks' order is its cheapest shuffle.
    files = ray.data.from_items(rows, override_num_blocks=len(rows) // (2 * BATCH))
    images = files.randomize_block_order().map_batches(transform, batch_size=BATCH)
    try:
        for _ in itertools.count():
            yield from (batch["image"] for batch in images.iter_torch_batches(batch_size=BATCH))
    finally:
        ray.shutdown()


CONTENDERS: dict[str, Callable[[list[str], list[int]], Batches]] = {
    "raydali, in process": in_process,
    f"raydali, {CORES} loaders": on_loaders,
    "DALI, CPU": dali,
    "PyTorch DataLoader": dataloader,
    "Ray Data": ray_data,
}
