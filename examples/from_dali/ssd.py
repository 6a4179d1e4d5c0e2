"""Trains a small single-shot detector on COCO, with SSD's augmentation and anchor matching.

python examples/from_dali/ssd.py IMAGE_FOLDER ANNOTATIONS.json
"""

import itertools
import sys

import torch
from torch import nn

import raydali.fn as fn
import raydali.types as types
from raydali.pipeline import DataNode, pipeline_def
from raydali.plugin.pytorch import DALIGenericIterator, LastBatchPolicy

CLASSES = 81  # with the background, which is 0
GRID = 5
SIDES = (0.25, 0.5, 0.9)
ANCHORS = [
    min(max(edge, 0.0), 1.0)
    for y, x in itertools.product([(cell + 0.5) / GRID for cell in range(GRID)], repeat=2)
    for side in SIDES
    for edge in (x - side / 2, y - side / 2, x + side / 2, y + side / 2)
]


@pipeline_def(num_threads=4, device_id=0, seed=1)
def coco(root: str, annotations: str, side: int) -> tuple[DataNode, DataNode, DataNode]:
    jpegs, boxes, labels = fn.readers.coco(
        file_root=root,
        annotations_file=annotations,
        ltrb=True,
        ratio=True,
        skip_empty=True,
        shuffle_after_epoch=True,
        name="Reader",
    )
    corner, extent, boxes, labels = fn.random_bbox_crop(
        boxes,
        labels,
        bbox_layout="xyXY",
        scaling=[0.3, 1.0],
        aspect_ratio=[0.5, 2.0],
        thresholds=[0.0, 0.1, 0.3, 0.5, 0.7, 0.9],
        num_attempts=50,
    )
    images = fn.decoders.image_slice(jpegs, corner, extent, device="mixed")
    images = fn.resize(images, size=[side, side], min_filter=types.INTERP_TRIANGULAR)
    images = fn.color_twist(
        images,
        brightness=fn.random.uniform(range=[0.875, 1.125]),
        contrast=fn.random.uniform(range=[0.5, 1.5]),
        saturation=fn.random.uniform(range=[0.5, 1.5]),
        hue=fn.random.uniform(range=[-18.0, 18.0]),
    )
    mirror = fn.random.coin_flip()
    images = fn.crop_mirror_normalize(
        images, mean=[128.0], std=[64.0], mirror=mirror, dtype=types.FLOAT16, pad_output=True
    )
    boxes = fn.bb_flip(boxes, ltrb=True, horizontal=mirror)
    boxes, labels = fn.box_encoder(boxes, labels, anchors=ANCHORS, criteria=0.5)
    return images, boxes.gpu(), labels.gpu()


def batches_of(root: str, annotations: str, side: int, batch_size: int) -> DALIGenericIterator:
    return DALIGenericIterator(
        coco(root, annotations, side, batch_size=batch_size),
        ["images", "boxes", "labels"],
        reader_name="Reader",
        last_batch_policy=LastBatchPolicy.FILL,
    )


def fit(batches: DALIGenericIterator, epochs: int) -> list[float]:
    """Returns each epoch's loss."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    head = nn.Conv2d(16, len(SIDES) * (4 + CLASSES), 3, padding=1)
    model = nn.Sequential(nn.Conv2d(4, 16, 3, 2), nn.ReLU(), nn.AdaptiveAvgPool2d(GRID), head)
    optimizer = torch.optim.Adam(model.to(device).parameters(), lr=0.01)
    losses = []
    for epoch in range(epochs):
        total = 0.0
        for (batch,) in batches:
            images, boxes, labels = (tensor.to(device) for tensor in batch.values())
            guess = model(images.float()).permute(0, 2, 3, 1).reshape(*labels.shape, -1)
            loss = nn.functional.cross_entropy(guess[..., 4:].transpose(1, 2), labels.long())
            errors = nn.functional.smooth_l1_loss(guess[..., :4], boxes, reduction="none")
            loss += errors[labels > 0].sum() / (labels > 0).sum().clamp(min=1)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            total += loss.item()
        batches.reset()
        losses.append(total / len(batches))
        print(f"epoch {epoch}: loss {losses[-1]:.3f}")
    return losses


if __name__ == "__main__":
    fit(batches_of(sys.argv[1], sys.argv[2], side=300, batch_size=32), epochs=10)
