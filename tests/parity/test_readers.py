import json

import numpy as np
import pytest

import raydali


def first_batch(library, batch_size, operator, **arguments):
    with library.Pipeline(batch_size, 1, device_id=None) as pipe:
        outputs = getattr(library.fn.readers, operator)(**arguments)
        pipe.set_outputs(*(outputs if isinstance(outputs, list | tuple) else [outputs]))
    return [(output.layout(), [np.array(sample) for sample in output]) for output in pipe.run()]


def assert_same(dali, batch_size, operator, **arguments):
    ours, theirs = (first_batch(lib, batch_size, operator, **arguments) for lib in (raydali, dali))
    for (layout, samples), (their_layout, their_samples) in zip(ours, theirs, strict=True):
        assert layout == their_layout
        for sample, expected in zip(samples, their_samples, strict=True):
            np.testing.assert_array_equal(sample, expected, strict=True)


@pytest.fixture(scope="module")
def coco(tmp_path_factory):
    """Sparse ids out of order, a crowd, a speck, and an image with no objects."""
    root = tmp_path_factory.mktemp("coco")
    random = np.random.default_rng(0)
    images = [
        {"id": id, "file_name": f"{id}.jpg", "width": 41, "height": 30} for id in (90, 2, 57, 8, 13)
    ]
    for image in images:
        (root / image["file_name"]).write_text(image["file_name"])

    def thing(image_id, category_id, **more):
        polygons = [random.uniform(-3, 44, 2 * n).round(2).tolist() for n in (3, 7)]
        box = random.uniform(1, 14, 4).round(2).tolist()
        known = {"image_id": image_id, "category_id": category_id, "iscrowd": 0}
        return known | {"bbox": box, "segmentation": polygons} | more

    annotations = [
        thing(90, 3),
        thing(2, 20, iscrowd=1, segmentation={"size": [30, 41], "counts": [100, 75, 1055]}),
        thing(90, 3),
        # 100 out, 75 in, 5 out, 20 in and 1,030 out
        thing(13, 7, segmentation={"size": [30, 41], "counts": "T3[25YNQP1"}),
        thing(8, 7),
        thing(8, 20, bbox=[3, 3, 0.05, 9]),
    ]
    categories = [{"id": id} for id in (7, 3, 20)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (root / "instances.json").write_text(json.dumps(document))
    return {"file_root": str(root), "annotations_file": str(root / "instances.json")}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"ltrb": True, "ratio": True, "skip_empty": True, "image_ids": True},
        {"include_iscrowd": False, "avoid_class_remapping": True, "size_threshold": 4.0},
        {"images": ["8.jpg", "90.jpg", "8.jpg"], "save_img_ids": True},
        {"polygon_masks": True, "ratio": True, "image_ids": True},
        {"masks": True},
        {"pixelwise_masks": True},
    ],
    ids=" ".join,
)
def test_coco(dali, coco, arguments):
    assert_same(dali, 5, "coco", **coco, **arguments)


def test_coco_on_real_annotations(dali, real_data):
    root = real_data / "coco"
    places = {"file_root": str(root / "images"), "annotations_file": str(root / "instances.json")}
    assert_same(dali, 64, "coco", **places, ltrb=True, ratio=True, polygon_masks=True)


@pytest.fixture(scope="module")
def volumes(tmp_path_factory):
    root = tmp_path_factory.mktemp("volumes")
    (root / "more").mkdir()
    random = np.random.default_rng(0)
    np.save(root / "z.npy", random.integers(-99, 99, (10, 6, 7), np.int16))
    np.save(root / "more/a.npy", np.asfortranarray(random.integers(-99, 99, (5, 10, 9), np.int16)))
    return str(root)


@pytest.mark.parametrize(
    "region",
    [
        {},
        {"roi_start": [1, 2, 0], "roi_end": [4, 3, 7], "roi_axes": []},
        {"rel_roi_start": [0.25, 0.14], "rel_roi_shape": [0.25, 0.14], "roi_axes": [1, 0]},
        {"roi_start": [1], "rel_roi_end": [0.75], "roi_axes": [-2]},
        {"rel_roi_start": [0.26], "roi_shape": [3], "roi_axes": [0]},
        {"roi_start": [7, -1, 2], "roi_end": [12, 8, 4], "out_of_bounds_policy": "trim_to_shape"},
        {
            "rel_roi_start": [-0.25, 0, 0],
            "roi_end": [3, 8, 8],
            "out_of_bounds_policy": "pad",
            "fill_value": 2.6,
        },
    ],
    ids=" ".join,
)
def test_numpy(dali, volumes, region):
    assert_same(dali, 2, "numpy", file_root=volumes, **region)


def test_numpy_with_a_region_for_each_sample(dali, volumes, tmp_path):
    for number, start in enumerate([[0, 1, 2], [3, 0, 1]]):
        np.save(tmp_path / f"{number}.npy", np.array(start, np.int32))

    def regions(library):
        with library.Pipeline(2, 1, device_id=None) as pipe:
            starts = library.fn.readers.numpy(file_root=str(tmp_path))
            pipe.set_outputs(library.fn.readers.numpy(file_root=volumes, roi_start=starts))
        return [np.array(sample).tolist() for sample in pipe.run()[0]]

    assert regions(raydali) == regions(dali)
