"""The PyTorch scripts in examples/from_dali. Those for JAX and Keras are with their plugins."""

import json

import numpy as np
import pytest
import ray
import torch
from support import STORE_BYTES, encode
from torch import nn
from workloads import COLOURS, NO_CHANCE, NO_GPU, script, tinted

import raydali
from raydali import types
from raydali.errors import CorruptSampleError
from raydali.plugin.pytorch import DALIClassificationIterator, LastBatchPolicy

pytestmark = pytest.mark.filterwarnings(NO_GPU)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def imagenet(tmp_path_factory):
    return str(tinted(tmp_path_factory.mktemp("imagenet"), 23))


def epoch(batches):
    """Each step's tensors. DALI uses their memory again, so they are copied."""
    steps = [[tensor.cpu().clone() for tensor in batch.values()] for (batch,) in batches]
    batches.reset()
    return steps


def forms(steps):
    return [[(tensor.dtype, tensor.shape) for tensor in step] for step in steps]


def joined(steps):
    return [torch.cat(tensors) for tensors in zip(*steps, strict=True)]


def classifier():
    pooled = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*pooled, nn.Linear(8, 3))


@pytest.mark.parametrize("style", ["resnet50", "resnet50_classes"])
def test_resnet50_learns(style, imagenet):
    own = script(style)
    train, val = (own.batches_of(imagenet, training, 32, 5) for training in (True, False))
    assert own.fit(classifier(), train, val, epochs=4) == 1


@pytest.mark.parametrize("style", ["resnet50", "resnet50_classes"])
def test_resnet50_gets_dalis_batches(style, imagenet):
    scripts = script(style), script(style, dali=True)
    ours, theirs = (epoch(own.batches_of(imagenet, False, 28, 5)) for own in scripts)
    assert forms(ours) == forms(theirs)
    assert torch.equal(joined(ours)[1], joined(theirs)[1])
    assert (joined(ours)[0] - joined(theirs)[0]).abs().max() * 57 < 2.1  # in levels of 255
    ours, theirs = (epoch(own.batches_of(imagenet, True, 28, 5)) for own in scripts)
    assert forms(ours) == forms(theirs)
    assert sorted(joined(ours)[1].tolist()) == sorted(joined(theirs)[1].tolist())


def test_resnet50s_ranks_see_each_sample_once_in_each_epoch(imagenet):
    ranks = [script("resnet50").batches_of(imagenet, True, 16, 5, rank, 3) for rank in range(3)]
    for _ in range(3):
        seen = [index for own in ranks for _ in own for index in own.info.index.tolist()]
        assert sorted(seen) == list(range(23))


@pytest.mark.parametrize("rank", range(3))
def test_resnet50s_ranks_validate_on_dalis_slices(rank, imagenet):
    scripts = script("resnet50"), script("resnet50", dali=True)
    ours, theirs = (own.batches_of(imagenet, False, 16, 5, rank, 3) for own in scripts)
    assert (len(ours), ours._size) == (len(theirs), theirs._size)
    for _ in range(3):
        labels = [[step[1].tolist() for step in epoch(own)] for own in (ours, theirs)]
        assert labels[0] == labels[1]


def test_resnet50_learns_from_a_cluster_that_gives_the_same_batches(imagenet):
    own = script("resnet50_cluster")
    pipe = own.imagenet(imagenet, True, 32, batch_size=5, seed=12)
    local = DALIClassificationIterator(pipe.shard(last_batch_policy=LastBatchPolicy.PARTIAL))
    with (
        ray.init(num_cpus=2, object_store_memory=STORE_BYTES, include_dashboard=False),
        raydali.Cluster(num_loaders=2) as cluster,
    ):
        train, val = (own.batches_of(cluster, imagenet, mode, 32, 5) for mode in (True, False))
        assert all(map(torch.equal, joined(epoch(train)), joined(epoch(local))))
        assert own.fit(classifier(), train, val, epochs=4) == 1


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """Grey images with one coloured box each, in COCO's form and as images with masks."""
    root, random = tmp_path_factory.mktemp("scenes"), np.random.default_rng(0)
    (root / "images").mkdir()
    (root / "masks").mkdir()
    coco = {"images": [], "annotations": [], "categories": [{"id": id} for id in (2, 7, 19)]}
    for n in range(24):
        height, width = random.integers(64, 96, 2).tolist()
        x, y, w, h = [*random.integers(0, 24, 2).tolist(), *random.integers(24, 40, 2).tolist()]
        pixels, mask = np.full((height, width, 3), 120, np.uint8), np.zeros((height, width), "u1")
        id = coco["categories"][n % 3]["id"]
        pixels[y : y + h, x : x + w], mask[y : y + h, x : x + w] = COLOURS[n % 3], id
        (root / f"images/{n}.jpg").write_bytes(encode(pixels, quality=95, subsampling=0))
        (root / f"masks/{n}.png").write_bytes(encode(mask, "PNG"))
        coco["images"].append({"id": n, "file_name": f"{n}.jpg", "width": width, "height": height})
        box = {"id": n, "image_id": n, "category_id": id, "bbox": [x, y, w, h], "iscrowd": 0}
        coco["annotations"].append(box)
    (root / "coco.json").write_text(json.dumps(coco))
    return root


def detection(own, scenes):
    return own.batches_of(str(scenes / "images"), str(scenes / "coco.json"), 48, 8)


def test_ssd_learns(scenes):
    losses = script("ssd").fit(detection(script("ssd"), scenes), epochs=8)
    assert losses[-1] < losses[0] / 3


def test_ssds_boxes_stay_on_their_objects(scenes):
    images, boxes, labels = joined(epoch(detection(script("ssd"), scenes)))
    for image, own, label in zip(images.float(), boxes, labels, strict=True):
        x, y, w, h = (own[label > 0][0] * 48).tolist()
        coloured = image[label.max() - 1] - image[:3].mean(0) > 0.1
        rows, columns = (coloured.sum(axis).gt(4).nonzero() for axis in (1, 0))
        edges = [columns.min(), columns.max() + 1, rows.min(), rows.max() + 1]
        np.testing.assert_allclose(edges, [x - w / 2, x + w / 2, y - h / 2, y + h / 2], atol=2.5)


def test_ssd_gets_dalis_batches_when_nothing_is_left_to_chance(scenes):
    whole = [*NO_CHANCE, (r"\[0.3, 1.0\]", "[1.0, 1.0]"), ("shuffle_after_epoch=True,", "")]
    ours, theirs = (epoch(detection(script("ssd", whole, dali), scenes)) for dali in (False, True))
    assert forms(ours) == forms(theirs)
    (images, boxes, labels), expected = joined(ours), joined(theirs)
    assert torch.equal(labels, expected[2])
    assert torch.allclose(boxes, expected[1], atol=1e-5)
    assert (images - expected[0]).abs().max() * 64 < 4.1  # the colour twist triples a rounding


def test_ssds_crops_match_as_many_anchors_as_dalis(scenes):
    def matched(dali):
        batches = detection(script("ssd", dali=dali), scenes)
        labels = torch.cat([joined(epoch(batches))[2] for _ in range(20)])
        return (labels > 0).sum(1).double()

    ours, theirs = matched(False), matched(True)
    assert abs(ours.mean() - theirs.mean()) < 4 * ((ours.var() + theirs.var()) / len(ours)).sqrt()


def test_segmentation_learns(scenes):
    assert script("segmentation").fit(scenes, 20, side=32, batch_size=8, epochs=10)[-1] > 0.9


def test_a_mask_keeps_its_values_and_moves_with_its_image(scenes):
    pipe = script("segmentation").pairs(scenes, 64, batch_size=48)
    images, masks = (output.as_array() for output in pipe.run())
    assert np.unique(masks).tolist() == [0, 2, 7, 19, 255]
    palette = np.array([(120, 120, 120), *COLOURS, (0, 0, 0)])
    pixels = images.transpose(0, 2, 3, 1)[..., None, :] * 64 + 128
    seen = np.array([0, 2, 7, 19, 255])[np.abs(pixels - palette).sum(-1).argmin(-1)]
    assert (seen == masks).mean((1, 2)).min() > 0.96  # all but the blurred edges


def test_segmentation_gets_dalis_batches_when_nothing_is_left_to_chance(scenes):
    def batch(dali):
        pipe = script("segmentation", NO_CHANCE, dali).pairs(scenes, 64, False, batch_size=24)
        return [output.as_array() for output in pipe.run()]

    (images, masks), expected = batch(False), batch(True)
    assert [(a.dtype, a.shape) for a in (images, masks)] == [(a.dtype, a.shape) for a in expected]
    assert (masks != expected[1]).mean() < 0.001
    assert np.abs(images - expected[0]).max() * 64 < 2.1


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    """22 images. Each has a tag for each of its bright channels."""
    root, lines = tmp_path_factory.mktemp("tagged"), []
    for n in range(22):
        tags = [n >> bit & 1 for bit in range(3)]
        pixels = np.full((30 + n, 40, 3), np.multiply(tags, 150) + 3 * n, np.uint8)
        (root / f"{n}.jpg").write_bytes(encode(pixels))
        lines.append(" ".join([f"{n}.jpg", *map(str, tags)]))
    (root / "list.txt").write_text("\n".join(lines))
    return root / "list.txt"


def test_multilabel_learns_under_a_progress_bar_of_the_right_length(tagged, capsys):
    losses = script("multilabel").fit(tagged, side=16, batch_size=8, epochs=6)
    assert losses[-1] < losses[0] / 3
    assert "epoch 5: 100%" in (bars := capsys.readouterr().err)
    assert " 3/3 " in bars


@pytest.mark.parametrize(("batch_size", "sizes"), [(8, [8, 8, 6]), (11, [11, 11]), (30, [22])])
def test_multilabel_gets_dalis_batches_epoch_after_epoch(tagged, batch_size, sizes):
    scripts = script("multilabel"), script("multilabel", dali=True)
    both = [own.batches_of(own.TaggedImages(tagged, batch_size), 16) for own in scripts]
    for _ in range(4):
        ours, theirs = map(epoch, both)
        assert [len(tags) for _, tags in ours] == sizes
        assert forms(ours) == forms(theirs)
        assert torch.equal(joined(ours)[1], joined(theirs)[1])
        assert (joined(ours)[0] - joined(theirs)[0]).abs().max() * 64 < 1.1


@pytest.mark.parametrize("dali", [False, True], ids=["raydali", "DALI"])
@pytest.mark.parametrize("cast", [False, True])
@pytest.mark.parametrize("naming", ["file_filter", "file_list", "files"])
def test_one_bool_array_arrives_as_a_batch_of_one(tmp_path, naming, cast, dali):
    array = np.random.default_rng(0).random((500, 140)) < 0.5
    np.save(tmp_path / "mask.npy", array)
    (tmp_path / "list.txt").write_text("mask.npy\n")
    names = {"file_filter": "m*.npy", "file_list": f"{tmp_path}/list.txt", "files": ["mask.npy"]}
    own = script("numpy_arrays", dali=dali)
    for device in ["cpu"] if dali else ["cpu", "gpu"]:
        reader = {"file_root": str(tmp_path), naming: names[naming], "device": device}
        batches = own.batches_of(own.types.BOOL if cast else None, **reader)
        for _ in range(1 if dali else 3):
            ((tensor,),) = epoch(batches)
            assert (tensor.dtype, tensor.shape) == (torch.bool, (1, 500, 140))
            assert np.array_equal(tensor[0], array)


@pytest.mark.parametrize("kind", ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"])
def test_every_numeric_array_arrives_whatever_its_order_of_bytes_and_axes(tmp_path, kind):
    array = np.arange(24).reshape(2, 3, 4).astype(kind)
    for number, (ends, order) in enumerate(["<C", "<F", ">C", ">F"]):
        np.save(tmp_path / f"{number}.npy", array.astype(ends + kind, order))
    own = script("numpy_arrays")
    ((tensor,),) = epoch(own.batches_of(file_root=tmp_path))
    np.testing.assert_array_equal(tensor.numpy(), np.stack([array] * 4), strict=True)
    ((tensor,),) = epoch(own.batches_of(types.FLOAT, file_root=tmp_path))
    np.testing.assert_array_equal(tensor.numpy(), np.stack([array] * 4).astype("f4"), strict=True)


def test_an_array_of_objects_is_refused(tmp_path):
    np.save(tmp_path / "things.npy", np.array([{}, None]))
    with pytest.raises(CorruptSampleError, match=r"things\.npy.*object"):
        next(script("numpy_arrays").batches_of(file_root=tmp_path))
