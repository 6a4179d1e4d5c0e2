"""Trains a small segmentation network. An image and its mask go through the same random geometry.

python examples/from_dali/segmentation.py FOLDER   (with images/NAME.jpg and grey masks/NAME.png)
"""

import sys
from pathlib import Path

import torch
from torch import nn

import raydali.fn as fn
import raydali.types as types
from raydali.pipeline import DataNode, pipeline_def
from raydali.plugin.pytorch import DALIGenericIterator

IGNORED = 255


@pipeline_def(num_threads=4, device_id=0, seed=1)
def pairs(root: Path, side: int, shuffle: bool = True) -> tuple[DataNode, DataNode]:
    photos = sorted(root.glob("images/*.jpg"))
    # With one seed, the two readers shuffle alike.
    jpegs, _ = fn.readers.file(
        files=[str(path) for path in photos], random_shuffle=shuffle, seed=5, name="Reader"
    )
    pngs, _ = fn.readers.file(
        files=[f"{root}/masks/{path.stem}.png" for path in photos], random_shuffle=shuffle, seed=5
    )
    shorter = fn.random.uniform(range=[side * 1.0, side * 1.5])
    angle = fn.random.uniform(range=[-20.0, 20.0])
    x, y = fn.random.uniform(range=[0.0, 1.0]), fn.random.uniform(range=[0.0, 1.0])
    mirror = fn.random.coin_flip()

    def moved(pixels: DataNode, interp_type: types.DALIInterpType, fill: int) -> DataNode:
        pixels = fn.resize(pixels, resize_shorter=shorter, interp_type=interp_type)
        pixels = fn.rotate(
            pixels, angle=angle, keep_size=True, interp_type=interp_type, fill_value=fill
        )
        pixels = fn.crop(pixels, crop=(side, side), crop_pos_x=x, crop_pos_y=y)
        return fn.flip(pixels, horizontal=mirror)

    images = moved(fn.decoders.image(jpegs, device="mixed"), types.INTERP_LINEAR, 0)
    masks = fn.decoders.image(pngs, device="mixed", output_type=types.GRAY)
    masks = moved(masks, types.INTERP_NN, IGNORED)  # a mean of two classes would be a third
    return fn.crop_mirror_normalize(images, mean=[128.0], std=[64.0]), masks[:, :, 0]


def fit(root: Path, classes: int, side: int, batch_size: int, epochs: int) -> list[float]:
    """Returns the share of the pixels that each epoch got right."""
    pipe = pairs(root, side, batch_size=batch_size)
    batches = DALIGenericIterator(pipe, ["image", "mask"], reader_name="Reader", auto_reset=True)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, classes, 1))
    optimizer = torch.optim.Adam(model.to(device).parameters(), lr=0.02)
    accuracies = []
    for epoch in range(epochs):
        right = counted = 0
        for (batch,) in batches:
            guess, masks = model(batch["image"].to(device)), batch["mask"].to(device).long()
            optimizer.zero_grad()
            torch.autograd.backward(nn.functional.cross_entropy(guess, masks, ignore_index=IGNORED))
            optimizer.step()
            right += int((guess.argmax(1) == masks).sum())
            counted += int((masks != IGNORED).sum())
        accuracies.append(right / counted)
        print(f"epoch {epoch}: {accuracies[-1]:.1%} of the pixels")
    return accuracies


if __name__ == "__main__":
    fit(Path(sys.argv[1]), classes=21, side=256, batch_size=16, epochs=10)
