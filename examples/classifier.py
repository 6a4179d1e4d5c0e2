"""The data, pipeline and network that the examples share."""

from pathlib import Path

import numpy as np
from PIL import Image
from torch import nn

from raydali import fn, pipeline_def
from raydali.pipeline import DataNode


@pipeline_def(seed=7)
def recipe(root: Path) -> tuple[DataNode, DataNode]:
    jpegs, labels = fn.readers.file(file_root=root, random_shuffle=True)
    images = fn.decoders.image(jpegs)
    images = fn.random_resized_crop(images, size=[48, 48], random_area=[0.5, 1.0])
    images = fn.crop_mirror_normalize(images, mean=128, std=64, mirror=fn.random.coin_flip())
    return images, labels


def network(classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in [(3, 16), (16, 32), (32, 64)]:
        layers += [nn.Conv2d(before, after, 3, 2, 1), nn.GroupNorm(4, after), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(256, classes))


def draw_images(root: Path, per_class: int = 64) -> Path:
    """Writes noisy JPEGs of four patterns into class folders, and returns `root`."""
    random = np.random.default_rng(0)
    y, x = np.indices((96, 128)) / 3
    patterns = {
        "checks": np.sin(x) * np.sin(y),
        "columns": np.sin(x),
        "rings": np.sin(np.hypot(x - 21, y - 16)),
        "rows": np.sin(y),
    }
    for name, pattern in patterns.items():
        (root / name).mkdir(parents=True)
        for number in range(per_class):
            tint, noise = random.uniform(20, 90, 3), random.normal(0, 30, (96, 128, 3))
            pixels = np.clip(128 + pattern[..., None] * tint + noise, 0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(root / name / f"{number}.jpg")
    return root
