"""The same pipeline text, run on raydali and on real DALI."""

import inspect
import operator

import numpy as np
import pytest
from PIL import Image
from support import encode, picture, write_files

import raydali
from raydali.errors import PipelineError

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]


def assert_close(ours, theirs, mean=0.0, worst=0.0):
    for actual, expected in zip(ours, theirs, strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        error = np.abs(actual.astype(float) - expected)
        assert error.max() <= worst
        assert error.mean() <= mean


def calling(name, **arguments):
    """A graph that decodes and calls one operator. A value such as "types.FLOAT" is looked up."""

    def graph(fn, types, files):
        looked_up = {
            key: getattr(types, value[6:]) if str(value).startswith("types.") else value
            for key, value in arguments.items()
        }
        data = files if name.startswith("decoders") else fn.decoders.image(files)
        return operator.attrgetter(name)(fn)(data, **looked_up)

    return graph


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"output_type": "types.BGR"},
        {"output_type": "types.GRAY"},
        {"adjust_orientation": False},
    ],
    ids=str,
)
def test_decoded_jpegs_are_equal_in_every_orientation(both, photos, tmp_path, arguments):
    contents = []
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        contents.append(encode(picture(45, 70), exif=exif))
    paths = photos + write_files(tmp_path, contents)
    assert_close(*both(calling("decoders.image", **arguments), paths))


def test_ycbcr_is_within_a_level(both, photos):
    assert_close(*both(calling("decoders.image", output_type="types.YCbCr"), photos), 0.01, 1)


def test_real_files_decode_alike(both, real_data):
    formats = sorted(real_data.glob("formats/*"))
    jpegs = [path for path in formats if path.read_bytes().startswith(b"\xff\xd8")]
    assert_close(*both(calling("decoders.image"), [*jpegs, *real_data.glob("imagenet-sample/*/*")]))
    assert_close(*both(calling("decoders.image"), formats), mean=1, worst=1)


@pytest.mark.parametrize(
    "arguments",
    [
        {"size": [224, 224]},
        {"size": 100},
        {"size": [0, 77]},
        {"size": [700, 650]},
        {"size": [9, 5]},
        {"size": [-60, 80.4]},
        {"size": [60, 0], "mode": "stretch"},
        {"size": [120, 200], "mode": "not_larger"},
        {"size": [120, 200], "mode": "not_smaller", "max_size": 260},
        {"resize_x": 150.5},
        {"resize_x": 90, "resize_y": 400, "max_size": [300, 80]},
        {"resize_shorter": 256},
        {"resize_shorter": 111, "subpixel_scale": False},
        {"resize_longer": 128},
        {"size": 50, "antialias": False},
        {"size": 50, "dtype": "types.FLOAT"},
        {"size": 80, "roi_start": [10, 20.5], "roi_end": [70, 60]},
        {"size": 80, "roi_start": [0.9, -0.1], "roi_end": [0.2, 0.7], "roi_relative": True},
        {"size": 200, "min_filter": "types.INTERP_CUBIC", "mag_filter": "types.INTERP_LANCZOS3"},
        *(
            {"size": [113, 161], "interp_type": f"types.INTERP_{name}", "antialias": antialias}
            for name in ("NN", "LINEAR", "TRIANGULAR", "CUBIC", "LANCZOS3")
            for antialias in (True, False)
        ),
    ],
    ids=str,
)
def test_resize(both, photos, arguments):
    assert_close(*both(calling("resize", **arguments), photos), mean=0.25, worst=2)


@pytest.mark.parametrize("size", [[113, 161], [400, 90]])
def test_gaussian_resize_lacks_only_dalis_stray_last_weight(both, photos, size):
    graph = calling("resize", size=size, interp_type="types.INTERP_GAUSSIAN")
    assert_close(*both(graph, photos), mean=0.25, worst=4)


@pytest.mark.parametrize("arguments", [{"size": [224, 224]}, {"resize_shorter": 256}], ids=str)
def test_resize_of_real_photographs(both, real_data, arguments):
    paths = sorted(real_data.glob("imagenet-sample/*/*"))
    assert_close(*both(calling("resize", **arguments), paths), mean=0.25, worst=2)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("crop", {"crop": [32, 41]}),
        ("crop", {"crop": [33, 40], "rounding": "truncate"}),
        ("crop", {"crop_h": 20, "crop_w": 63, "crop_pos_x": 0.3, "crop_pos_y": 1.0}),
        ("crop", {"crop": [20, 20], "dtype": "types.FLOAT"}),
        ("crop", {"crop": [301, 320], "out_of_bounds_policy": "trim_to_shape"}),
        ("crop", {"crop": [301, 320], "out_of_bounds_policy": "pad", "fill_values": [1, 2, 3]}),
        ("flip", {}),
        ("flip", {"horizontal": 0, "vertical": 1}),
        ("cast", {"dtype": "types.FLOAT16"}),
        ("cast", {"dtype": "types.INT8"}),
        ("cast", {"dtype": "types.INT64"}),
        ("cast", {"dtype": "types.BOOL"}),
    ],
    ids=str,
)
def test_exact_operators(both, photos, name, arguments):
    assert_close(*both(calling(name, **arguments), photos))


@pytest.mark.parametrize(
    ("arguments", "tolerance"),
    [
        ({}, 0),
        ({"mean": MEAN, "std": STD, "crop": [41, 60], "mirror": 1}, 1e-6),
        ({"mean": MEAN, "std": STD, "output_layout": "HWC", "pad_output": True}, 1e-6),
        ({"mean": MEAN, "std": STD, "dtype": "types.FLOAT16"}, 2e-3),
        ({"mean": 100.0, "std": 3.0, "scale": 5.0, "shift": 7.0}, 1e-4),
        ({"mean": 100.0, "std": 2.0, "dtype": "types.INT8"}, 0),
        ({"pad_output": True, "fill_values": 5.0}, 0),
        (
            {
                "pad_output": True,
                "fill_values": 5.0,
                "crop": [99, 135],
                "out_of_bounds_policy": "pad",
            },
            0,
        ),
        ({"std": 0.75, "shift": -20.0, "dtype": "types.UINT8"}, 0),
        (
            {"crop": [99, 135], "out_of_bounds_policy": "pad", "fill_values": 9.0}
            | {"mean": MEAN, "mirror": 1},
            1e-5,
        ),
    ],
    ids=str,
)
def test_crop_mirror_normalize(both, photos, arguments, tolerance):
    assert_close(*both(calling("crop_mirror_normalize", **arguments), photos), tolerance, tolerance)


@pytest.mark.parametrize("dtype", ["UINT8", "INT8", "UINT16", "INT32"])
def test_casting_floats_rounds_and_saturates_alike(both, photos, dtype):
    def graph(fn, types, files):
        values = fn.crop_mirror_normalize(fn.decoders.image(files), mean=100.0, std=0.4)
        halves = fn.crop_mirror_normalize(fn.cast(values, dtype=types.INT16), std=2.0)
        return fn.cast(halves, dtype=getattr(types, dtype))

    assert_close(*both(graph, photos))


@pytest.mark.parametrize("size", [(60, 80), (90, 50), (20, 200)])
def test_random_crops_are_distributed_alike(both, tmp_path, size):
    rows, columns = np.indices(size, np.uint8)
    paths = write_files(tmp_path, [encode(np.dstack([rows, columns, rows]), "BMP")])
    ours, theirs = (
        np.array([(*crop[0, 0, :2], *crop.shape[:2]) for crop in crops])
        for crops in both(calling("decoders.image_random_crop"), paths, batch_size=3000)
    )
    for a, b in zip(np.sort(ours.T), np.sort(theirs.T), strict=True):
        gap = np.searchsorted(a, np.arange(200)) - np.searchsorted(b, np.arange(200))
        assert np.abs(gap).max() / 3000 < 0.05  # Kolmogorov-Smirnov, p = 0.001


def test_a_random_resized_crop_of_the_whole_image_is_alike(both, photos):
    whole = {"random_area": [1.0, 1.0], "random_aspect_ratio": [1.0, 1.0]}
    assert_close(*both(calling("random_resized_crop", size=40, **whole), photos[3:4]), 0.25, 2)


@pytest.mark.parametrize(
    "graph",
    [
        lambda fn, types, files: fn.random.coin_flip(probability=0.3),
        lambda fn, types, files: fn.random.coin_flip(shape=[2], dtype=types.BOOL),
        lambda fn, types, files: fn.random.uniform(),
        lambda fn, types, files: fn.random.uniform(range=[2, 3], shape=[2, 3]),
        lambda fn, types, files: fn.random.uniform(range=[0, 2], dtype=types.INT32),
        lambda fn, types, files: fn.random.uniform(values=[0, 0.5, 2]),
    ],
)
def test_random_numbers_are_distributed_alike(both, photos, graph):
    ours, theirs = map(np.array, both(graph, photos[3:4], batch_size=4000))
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    for measure in (np.mean, np.std, np.min, np.max):
        assert float(measure(ours)) == pytest.approx(float(measure(theirs)), abs=0.06)


def test_a_folder_is_listed_and_labelled_alike(dali, dataset):
    def listing(library):
        with library.Pipeline(23, 1, device_id=None) as pipe:
            pipe.set_outputs(*library.fn.readers.file(file_root=str(dataset), name="Reader"))
        files, labels = pipe.run()
        contents = [files.at(i).tobytes() for i in range(23)]
        return contents, labels.as_array().tolist(), labels.as_array().dtype, pipe.epoch_size()

    assert listing(raydali) == listing(dali)


def test_every_argument_of_dalis_pipeline_is_known(dali):
    arguments = inspect.signature(dali.Pipeline).parameters
    with pytest.raises(PipelineError, match="has no argument 'last_of_all'"):
        raydali.Pipeline(**dict.fromkeys(arguments), last_of_all=1)


@pytest.mark.parametrize("name", ["DALIDataType", "DALIImageType", "DALIInterpType"])
def test_enumerations_have_dalis_numbers(dali, name):
    for member in getattr(raydali.types, name):
        assert (
            int(getattr(dali.types, member.name)) == member == getattr(raydali.types, member.name)
        )
