"""Loading the scripts in examples/from_dali, as they are or for DALI, and data they can learn."""

import re
import sys
import types

import numpy as np
import pytest
from support import REPOSITORY, encode, picture

FOLDER = REPOSITORY / "examples" / "from_dali"
COLOURS = np.array([(220, 40, 40), (40, 200, 40), (50, 50, 230)], np.uint8)
NO_GPU = "ignore:.*GPU.*:UserWarning"

_TO_DALI_ON_THE_CPU = [
    (r"\braydali\b", "nvidia.dali"),
    (r'"mixed"|"gpu"', '"cpu"'),
    (r"\.gpu\(\)", ""),
    (r"device_id=\w+", "device_id=None"),
]
# The two libraries have other random streams, so to compare pixels each draw gets one outcome.
NO_CHANCE = [
    (r"uniform\(range=\[[^,]+, ", "uniform(values=["),
    (r"coin_flip\(\)", "coin_flip(probability=1.0)"),
]


def script(name, edits=(), dali=False):
    """The script as a module, after some substitutions in its text."""
    if dali:
        pytest.importorskip("nvidia.dali")
        edits = [*edits, *_TO_DALI_ON_THE_CPU]
    text = (FOLDER / f"{name}.py").read_text()
    for pattern, replacement in edits:
        text = re.sub(pattern, replacement, text)
    siblings = {own: script(own, edits) for own in re.findall(r"from (resnet50) import", text)}
    module = types.ModuleType(name)
    sys.modules.update(siblings)
    exec(compile(text, FOLDER / f"{name}.py", "exec", dont_inherit=True), vars(module))
    for own in siblings:
        del sys.modules[own]
    return module


def tinted(root, count):
    """Class folders of JPEGs, in which the class is the tint."""
    for index in range(count):
        label = index * 3 // count
        pixels = picture(40 + index % 7 * 9, 48 + index % 5 * 13, index) // 4
        (root / f"class{label}").mkdir(parents=True, exist_ok=True)
        (root / f"class{label}/{index:03}.jpg").write_bytes(
            encode(pixels + COLOURS[label] // 4 * 3)
        )
    return root
