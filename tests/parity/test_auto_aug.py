"""Each augmentation gives DALI's pixels, and each policy draws them as DALI does."""

import importlib

import numpy as np
import pytest
from support import encode, picture, write_files

import raydali


def auto_aug(fn, module):
    """The module of whichever library `fn` belongs to."""
    return importlib.import_module(fn.__name__.replace(".fn", f".auto_aug.{module}"))


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    flat, dull = np.full((20, 20, 3), (9, 130, 250), np.uint8), picture(33, 41, 1) // 3 + 50
    contents = [encode(pixels, "PNG") for pixels in (picture(48, 60), dull, flat)]
    return write_files(tmp_path_factory.mktemp("augment"), contents)


EXACT = ["brightness", "posterize", "solarize", "solarize_add", "invert", "equalize"]
EXACT += ["auto_contrast", "identity"]
ROUNDED = ["shear_x", "shear_y", "translate_x", "translate_y", "translate_x_no_shape"]
ROUNDED += ["translate_y_no_shape", "rotate", "contrast", "color", "sharpness"]


@pytest.mark.parametrize("name", EXACT + ROUNDED)
def test_an_augmentation_gives_dalis_pixels(both, images, name):
    def graph(fn, types, files):
        what, shape = getattr(auto_aug(fn, "augmentations"), name), fn.peek_image_shape(files)
        if what.randomly_negate:  # the first bins are then the negative ones
            what = what.augmentation((-what.mag_range[1] / 3, what.mag_range[1] / 2), False)
        bins = shape[0] % 13  # 9, 7 and 7
        pixels = fn.decoders.image(files)
        results = [
            what(pixels, magnitude_bin=n, num_magnitude_bins=11, shape=shape) for n in (1, bins)
        ]
        return fn.stack(*results)

    for ours, theirs in zip(*both(graph, images), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        error = abs(ours.astype(int) - theirs)
        assert error.max() <= (name in ROUNDED)
        assert error.mean() <= 0.05


def facts(what):
    """All that an augmentation is, but for its pixels."""
    if what.mag_range is None:
        return what.name, []
    magnitudes = np.linspace(*what.mag_range, 5, dtype=np.float32)
    parameters = [(what.mag_to_param or float)(magnitude) for magnitude in magnitudes]
    return what.name, [what.randomly_negate, *np.ravel(parameters).astype(float).round(4)]


@pytest.mark.parametrize("arguments", [(), (True,), (False, (9, 17)), (True, None, 0.2)], ids=str)
@pytest.mark.parametrize(
    "name",
    [
        "rand_augment.get_rand_augment_suite",
        "rand_augment.get_rand_augment_non_monotonic_suite",
        "trivial_augment.get_trivial_augment_wide_suite",
        "auto_augment.get_image_net_policy",
        "auto_augment.get_reduced_image_net_policy",
        "auto_augment.get_reduced_cifar10_policy",
        "auto_augment.get_svhn_policy",
    ],
)
def test_suites_and_policies_are_dalis(dali, name, arguments):
    def contents(library):
        module, function = name.split(".")
        get = getattr(importlib.import_module(f"{library}.auto_aug.{module}"), function)
        made = get() if "reduced_image_net" in name else get(*arguments)
        if isinstance(made, list):
            return list(map(facts, made))
        rows = [[(facts(what), *rest) for what, *rest in row] for row in made.sub_policies]
        return made.num_magnitude_bins, rows

    assert contents("raydali") == contents("nvidia.dali")


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("rand_augment.rand_augment", {"n": 2, "m": 9, "shape": [12, 12]}),
        ("trivial_augment.trivial_augment_wide", {"excluded": ["rotate"], "fill_value": 0}),
        ("auto_augment.auto_augment_image_net", {"shape": [12, 12]}),
    ],
)
def test_a_policy_is_distributed_as_dalis(dali, tmp_path, name, arguments):
    paths, count = write_files(tmp_path, [encode(picture(12, 12) // 2 + 30, "PNG")]), 2000

    def measures(library):
        module, function = name.split(".")
        policy = getattr(auto_aug(library.fn, module), function)

        @library.pipeline_def(enable_conditionals=library is dali)
        def augmented():
            files, _ = library.fn.readers.file(files=paths)
            return policy(library.fn.decoders.image(files), **arguments)

        (batch,) = augmented(batch_size=count, num_threads=1, device_id=None, seed=5).run()
        pixels = batch.as_array().astype(float)
        sides = pixels[:, :, :3].mean(axis=(1, 2, 3)), pixels[:, :3].mean(axis=(1, 2, 3))
        return np.sort([*sides, pixels.std(axis=(1, 2, 3)), pixels.std(axis=3).mean(axis=(1, 2))])

    for ours, theirs in zip(measures(raydali), measures(dali), strict=True):
        for a, b in ((ours, theirs), (theirs, ours)):  # with 0.2 of slack, for the rounding
            gaps = np.arange(1, count + 1) - np.searchsorted(b, a + 0.2, "right")
            assert gaps.max() / count < 0.07  # Kolmogorov-Smirnov, p = 0.0001
