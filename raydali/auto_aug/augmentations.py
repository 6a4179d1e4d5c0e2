"""The standard augmentations. `rotate.augmentation(mag_range=(0, 90))` makes a variant of one.

Those that warp take `fill_value` and `interp_type`. `translate_x` and `translate_y` move by a share
of `shape`, and their `_no_shape` forms by pixels. The four plain functions are the `mag_to_param`
that a variant may need, under DALI's names.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from raydali.auto_aug._augmentation import Augmentation, Effect
from raydali.errors import PipelineError

__all__ = [
    "auto_contrast",
    "brightness",
    "color",
    "contrast",
    "equalize",
    "identity",
    "invert",
    "poster_mask_uint8",
    "posterize",
    "rotate",
    "sharpness",
    "sharpness_kernel",
    "sharpness_kernel_shifted",
    "shear_x",
    "shear_y",
    "shift_enhance_range",
    "solarize",
    "solarize_add",
    "translate_x",
    "translate_x_no_shape",
    "translate_y",
    "translate_y_no_shape",
]


def _along_x(magnitude: float) -> tuple[float, float]:
    return magnitude, 0


def _along_y(magnitude: float) -> tuple[float, float]:
    return 0, magnitude


def shift_enhance_range(magnitude: float) -> float:
    """A factor, for which a magnitude of 0 changes nothing."""
    return magnitude + 1


def sharpness_kernel(magnitude: float) -> NDArray[Any]:
    """The 3 x 3 filter that smooths as Pillow does at -1, and sharpens above 0."""
    weights = np.full((3, 3), -magnitude / 13, np.float32)
    weights[1, 1] = 1 + magnitude * 8 / 13
    return weights


def sharpness_kernel_shifted(magnitude: float) -> NDArray[Any]:
    """The same for a factor, where 1 changes nothing."""
    return sharpness_kernel(magnitude - 1)


def poster_mask_uint8(magnitude: float) -> int:
    """The mask that keeps so many high bits, and at least one."""
    return 256 - (256 >> min(max(round(magnitude), 1), 8))


def _lift(magnitude: float) -> int:
    """What is added to the levels below 128."""
    if not 0 <= magnitude < 128:
        raise PipelineError(f"the magnitude of solarize_add must be 0 to 127, not {magnitude}.")
    return int(magnitude)


shear_x = Augmentation(Effect("shear", 2), "shear_x", (0, 0.3), True, _along_x)
shear_y = Augmentation(Effect("shear", 2), "shear_y", (0, 0.3), True, _along_y)
translate_x = Augmentation(Effect("translate_by_width", 2), "translate_x", (0, 1), True, _along_x)
translate_y = Augmentation(Effect("translate_by_height", 2), "translate_y", (0, 1), True, _along_y)
translate_x_no_shape = Augmentation(Effect("translate", 2), "translate_x", (0, 250), True, _along_x)
translate_y_no_shape = Augmentation(Effect("translate", 2), "translate_y", (0, 250), True, _along_y)
rotate = Augmentation(Effect("rotate"), "rotate", (0, 30), True)
brightness = Augmentation(Effect("brightness"), "brightness", (0, 0.9), True, shift_enhance_range)
contrast = Augmentation(Effect("contrast"), "contrast", (0, 0.9), True, shift_enhance_range)
color = Augmentation(Effect("color"), "color", (0, 0.9), True, shift_enhance_range)
sharpness = Augmentation(Effect("sharpness", 9), "sharpness", (0, 0.9), True, sharpness_kernel)
posterize = Augmentation(Effect("posterize"), "posterize", (0, 4), False, poster_mask_uint8)
solarize = Augmentation(Effect("solarize"), "solarize", (256, 0))
solarize_add = Augmentation(Effect("solarize_add"), "solarize_add", (0, 110), False, _lift)
invert = Augmentation(Effect("invert", 0), "invert")
equalize = Augmentation(Effect("equalize", 0), "equalize")
auto_contrast = Augmentation(Effect("auto_contrast", 0), "auto_contrast")
identity = Augmentation(Effect("identity", 0), "identity")
