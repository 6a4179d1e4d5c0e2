"""Trains a small multi-label classifier on batches that a Python iterator reads.

python examples/from_dali/multilabel.py LIST   (each line: a JPEG's path, then a 0 or 1 per label)
"""

import sys
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from tqdm import tqdm

import raydali.fn as fn
import raydali.types as types
from raydali.pipeline import Pipeline
from raydali.plugin.pytorch import DALIGenericIterator, LastBatchPolicy


class TaggedImages:
    """Full batches, the last padded with its last sample. After an epoch's end it starts again."""

    def __init__(self, listing: Path, batch_size: int) -> None:
        rows = [line.split() for line in listing.read_text().splitlines() if line.strip()]
        self.paths = [listing.parent / row[0] for row in rows]
        self.tags = np.array([row[1:] for row in rows], np.float32)
        self.batch_size = batch_size
        self.random = np.random.default_rng(0)

    def __len__(self) -> int:
        return len(self.paths)

    def __iter__(self) -> "TaggedImages":
        self.left = self.random.permutation(len(self)).tolist()
        return self

    def __next__(self) -> tuple[list[NDArray[np.uint8]], list[NDArray[np.float32]]]:
        if not self.left:
            iter(self)
            raise StopIteration
        chosen, self.left = self.left[: self.batch_size], self.left[self.batch_size :]
        chosen += chosen[-1:] * (self.batch_size - len(chosen))
        jpegs = [np.fromfile(self.paths[index], np.uint8) for index in chosen]
        return jpegs, [self.tags[index] for index in chosen]


def batches_of(source: TaggedImages, side: int) -> DALIGenericIterator:
    pipe = Pipeline(batch_size=source.batch_size, num_threads=4, device_id=0)
    with pipe:
        jpegs, tags = fn.external_source(
            source=source, num_outputs=2, dtype=[types.UINT8, types.FLOAT]
        )
        images = fn.decoders.image(jpegs, device="mixed")
        images = fn.resize(images, resize_x=side, resize_y=side)
        pipe.set_outputs(fn.crop_mirror_normalize(images, mean=[128.0], std=[64.0]), tags)
    return DALIGenericIterator(
        pipe,
        ["images", "tags"],
        size=len(source),
        last_batch_padded=True,
        last_batch_policy=LastBatchPolicy.PARTIAL,
    )


def fit(listing: Path, side: int, batch_size: int, epochs: int) -> list[float]:
    """Returns each epoch's loss."""
    source = TaggedImages(listing, batch_size)
    batches = batches_of(source, side)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    head = nn.Linear(16, source.tags.shape[1])
    model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    optimizer = torch.optim.Adam(model.append(head).to(device).parameters(), lr=0.03)
    losses = []
    for epoch in range(epochs):
        total = 0.0
        for (batch,) in tqdm(batches, desc=f"epoch {epoch}"):
            guess, tags = model(batch["images"].to(device)), batch["tags"].to(device)
            loss = nn.functional.binary_cross_entropy_with_logits(guess, tags)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            total += loss.item() * len(tags)
        batches.reset()
        losses.append(total / len(source))
    return losses


if __name__ == "__main__":
    print(fit(Path(sys.argv[1]), side=224, batch_size=32, epochs=10))
