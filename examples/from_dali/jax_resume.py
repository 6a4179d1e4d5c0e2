"""Trains with JAX on all its devices, from an external source. Run again, it goes on exactly.

python examples/from_dali/jax_resume.py FOLDER CHECKPOINT.npz STEPS   (FOLDER has class folders)
"""

import random
import sys
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import raydali.fn as fn
from raydali.pipeline import DataNode
from raydali.plugin.jax import DALIGenericIterator, data_iterator

SIDE = 16


class Photos:
    """One device's share of the files, for ever. DALI would not call the last two methods."""

    def __init__(self, root: Path, shard_id: int, num_shards: int) -> None:
        self.paths = sorted(root.glob("*/*.jpg"))[shard_id::num_shards]
        random.Random(shard_id).shuffle(self.paths)
        self.classes = sorted(path for path in root.iterdir() if path.is_dir())
        self.taken = 0

    def __iter__(self) -> "Photos":
        return self

    def __next__(self) -> tuple[Any, Any]:
        path = self.paths[self.taken % len(self.paths)]
        self.taken += 1
        return np.fromfile(path, np.uint8), np.array(self.classes.index(path.parent), np.int32)

    def state_dict(self) -> dict[str, int]:
        return {"taken": self.taken}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.taken = state["taken"]


def photos(root: Path, shard_id: int = 0, num_shards: int = 1) -> tuple[DataNode, DataNode]:
    source = Photos(root, shard_id, num_shards)
    jpegs, labels = fn.external_source(source, num_outputs=2, batch=False)
    images = fn.resize(fn.decoders.image(jpegs, device="mixed"), size=[SIDE, SIDE])
    images = fn.crop_mirror_normalize(
        images, mean=[128.0], std=[64.0], mirror=fn.random.coin_flip()
    )
    return images, labels.gpu()


def batches_of(root: Path, checkpoints: list[bytes] | None = None) -> DALIGenericIterator:
    by_row = PartitionSpec("batch")  # type: ignore[no-untyped-call]
    sharding = NamedSharding(Mesh(np.array(jax.devices()), ("batch",)), by_row)
    make = data_iterator(photos, output_map=["images", "labels"], sharding=sharding)
    size = 4 * jax.device_count()
    return make(root, batch_size=size, seed=1, enable_checkpointing=True, checkpoints=checkpoints)


@jax.jit
def update(weights: jax.Array, batch: dict[str, jax.Array]) -> tuple[jax.Array, jax.Array]:
    def loss_of(weights: jax.Array) -> jax.Array:
        scores = jax.nn.log_softmax(batch["images"].reshape(-1, len(weights)) @ weights)
        return -jnp.take_along_axis(scores, batch["labels"][:, None], axis=1).mean()

    loss, gradient = jax.value_and_grad(loss_of)(weights)
    return weights - 0.001 * gradient, loss


def train(root: Path, checkpoint: Path, steps: int) -> list[float]:
    """Takes so many steps from where `checkpoint` stands, saves it, and returns their losses."""
    if checkpoint.exists():
        with np.load(checkpoint) as saved:
            weights, batches = saved["weights"], batches_of(root, saved["data"].tolist())
    else:
        classes = sum(path.is_dir() for path in root.iterdir())
        weights, batches = np.zeros((3 * SIDE * SIDE, classes), np.float32), batches_of(root)
    losses = []
    for _ in range(steps):
        weights, loss = update(weights, next(batches))
        losses.append(float(loss))
    np.savez(checkpoint, weights=weights, data=batches.checkpoints())
    return losses


if __name__ == "__main__":
    print(train(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])))
