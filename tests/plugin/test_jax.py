import json

import numpy as np
import pytest
from support import training
from workloads import NO_GPU, script, tinted

import raydali
from raydali import LastBatchPolicy, fn
from raydali.errors import PipelineError
from raydali.tensors import TensorList

jax = pytest.importorskip("jax")
jax.config.update("jax_num_cpu_devices", 4)  # when tests are collected, so before JAX is used

from jax.sharding import Mesh, NamedSharding, PartitionSpec  # noqa: E402

from raydali.plugin.jax import DALIGenericIterator, data_iterator  # noqa: E402

pytestmark = pytest.mark.filterwarnings(NO_GPU)
NAMES = ["image", "label"]


def sharding(*spec, order=(0, 1, 2, 3), shape=(4, 1)):
    devices = np.array(jax.devices("cpu"))[list(order)].reshape(shape)
    return NamedSharding(Mesh(devices, ("batch", "model")), PartitionSpec(*spec))


def rows(shard_id=0, num_shards=1):
    """Sample n is the row 10 n + (0, 1, 2, 3). There are 24."""

    def row(info):
        if (n := shard_id + num_shards * info.idx_in_epoch) >= 24:
            raise StopIteration
        return 10 * n + np.arange(4, dtype=np.int32)

    return fn.external_source(row, batch=False)


def numbers(array):
    return (np.asarray(array)[..., 0] // 10).tolist()


def test_one_pipeline_gives_a_dictionary_of_its_batches(dataset):
    batches = DALIGenericIterator(training(dataset), NAMES, reader_name="Reader")
    assert len(batches) == 6
    for step, expected in zip(batches, training(dataset).shard(), strict=True):
        assert all(isinstance(array, jax.Array) for array in step.values())
        for name, output in zip(NAMES, expected, strict=True):
            np.testing.assert_array_equal(step[name], output.as_array(), strict=True)


@pytest.mark.parametrize("count", [1, 2, 4])
def test_any_number_of_shards_fills_a_sharded_array_and_its_info(dataset, count):
    shards = [training(dataset).shard(n, count, global_batch_size=8) for n in range(count)]
    batches = DALIGenericIterator(shards, NAMES, sharding=sharding("batch"))
    for step, whole in zip(batches, training(dataset, batch_size=8).shard(), strict=True):
        dealt = np.arange(8).reshape(-1, count).T.ravel()
        assert step["image"].sharding == sharding("batch")
        assert np.array_equal(step["image"], whole[0].as_array()[dealt])
        assert np.array_equal(batches.info.index, whole.info.index[dealt])
        assert np.array_equal(batches.info.valid, whole.info.valid[dealt])


@pytest.mark.parametrize(
    ("spec", "mesh", "expected"),
    [
        (["batch"], {}, [0, 4, 1, 5, 2, 6, 3, 7]),
        (["batch"], {"order": (2, 0, 3, 1)}, [0, 4, 1, 5, 2, 6, 3, 7]),
        (["batch"], {"shape": (2, 2)}, [0, 2, 4, 6, 1, 3, 5, 7]),
        (["batch", "model"], {"shape": (2, 2)}, [0, 2, 4, 6, 1, 3, 5, 7]),
        ([("model", "batch")], {"shape": (2, 2)}, [0, 4, 1, 5, 2, 6, 3, 7]),
        ([], {}, list(range(8))),
    ],
)
def test_each_device_holds_what_the_sharding_says(spec, mesh, expected):
    wanted = sharding(*spec, **mesh)
    step = next(data_iterator(rows, ["row"], sharding=wanted)(batch_size=8))["row"]
    whole = 10 * np.array(expected)[:, None] + np.arange(4)
    assert step.sharding == wanted
    for piece in step.addressable_shards:
        assert np.array_equal(piece.data, whole[wanted.devices_indices_map((8, 4))[piece.device]])


def test_devices_give_an_axis_for_pmap():
    devices = jax.devices("cpu")[:0:-1]
    step = next(data_iterator(output_map=["row"], devices=devices)(rows)(batch_size=6))["row"]
    held = {piece.device: numbers(piece.data) for piece in step.addressable_shards}
    assert held == {device: [[n, n + 3]] for n, device in enumerate(devices)}
    assert numbers(jax.pmap(lambda own: own.sum(0), devices=devices)(step)) == [3, 5, 7]


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("placing", ["none", "stacked", "sharded"])
def test_outputs_that_go_through_dlpack_arrive_alike(dataset, monkeypatch, placing, count):
    def first():
        shards = [training(dataset).shard(n, count) for n in range(count)]
        options = {"stacked": {"pmap_compatible": True}, "sharded": {"sharding": sharding("batch")}}
        return next(DALIGenericIterator(shards, NAMES, **options.get(placing, {})))["image"]

    expected = first()
    monkeypatch.setattr(TensorList, "device", "gpu")  # the memory stays on the host
    np.testing.assert_array_equal(first(), expected, strict=True)


@pytest.mark.parametrize("pmap_compatible", [None, True])
@pytest.mark.parametrize("count", [1, 2])
def test_epochs_are_those_of_dalis_iterator(dataset, count, pmap_compatible):
    dali = pytest.importorskip("nvidia.dali")
    theirs = pytest.importorskip("nvidia.dali.plugin.jax").DALIGenericIterator

    def epochs(library, iterator):
        @library.pipeline_def(batch_size=5, num_threads=1, device_id=None)
        def labels(n):
            slicing = {"shard_id": n, "num_shards": count, "pad_last_batch": True}
            return library.fn.readers.file(file_root=str(dataset), name="R", **slicing)[1]

        options = {"reader_name": "R", "auto_reset": True, "pmap_compatible": pmap_compatible}
        batches = iterator([labels(n) for n in range(count)], ["y"], **options)
        steps = [(step["y"].dtype, step["y"].tolist()) for _ in range(3) for step in batches]
        return len(batches), batches.size, steps

    assert epochs(raydali, DALIGenericIterator) == epochs(dali, theirs)


@pytest.mark.parametrize("taken", range(5))
def test_an_external_source_resumes_from_any_step(taken):
    def steps(batches, count):  # an epoch has three
        return [numbers((next(batches, None) or next(batches))["row"]) for _ in range(count)]

    make = data_iterator(rows, ["row"], sharding=sharding("batch"))
    first, loaded = make(batch_size=8), make(batch_size=8)
    steps(first, taken)
    restored = make(batch_size=8, checkpoints=first.checkpoints())
    loaded.load_state_dict(json.loads(json.dumps(first.state_dict())))
    expected = [[n + s % 3 * 8 for n in (0, 4, 1, 5, 2, 6, 3, 7)] for s in range(taken, taken + 4)]
    assert steps(first, 4) == steps(restored, 4) == steps(loaded, 4) == expected


def test_the_example_learns_and_goes_on_exactly_from_an_iterators_checkpoint(tmp_path):
    root, own = tinted(tmp_path / "photos", 23), script("jax_resume")
    unbroken = own.train(root, tmp_path / "unbroken.npz", 7)
    assert unbroken[-1] < unbroken[0] / 2
    assert [loss for n in (2, 4, 1) for loss in own.train(root, tmp_path / "b.npz", n)] == unbroken
    assert len(next(own.batches_of(root))["images"].addressable_shards) == jax.device_count()


def test_an_iterator_without_state_says_so_when_the_checkpoint_is_taken():
    def endless():
        return fn.external_source(iter(lambda: np.zeros(2, np.int32).tolist(), None), batch=False)

    batches = data_iterator(endless, ["row"])(batch_size=2)
    assert next(batches)["row"].shape == (2, 2)
    with pytest.raises(PipelineError, match="Give it state_dict"):
        batches.checkpoints()


@pytest.mark.parametrize(
    ("options", "call", "message"),
    [
        ({"shardng": None}, {}, "Did you mean 'sharding'"),
        ({"sharding": "batch"}, {}, "must be a jax.sharding.Sharding"),
        ({"devices": []}, {}, "Remove one"),
        ({}, {"batch_size": 6}, "multiple of 4"),
        ({}, {"batch_size": None}, "batch_size must be"),
        ({}, {"shard_id": 1}, "sets shard_id"),
        ({}, {"checkpoints": [b"{}"]}, "a list of 4"),
        ({"size": 8, "last_batch_policy": LastBatchPolicy.PARTIAL}, {}, "info.valid"),
    ],
)
def test_a_wrong_call_is_refused(options, call, message):
    options = {"sharding": sharding("batch")} | options
    with pytest.raises(PipelineError, match=message):
        data_iterator(rows, ["row"], **options)(**{"batch_size": 8} | call)


def test_a_function_that_cannot_read_a_part_is_refused():
    with pytest.raises(PipelineError, match="parameters shard_id and num_shards"):
        data_iterator(lambda: rows(), ["row"], sharding=sharding("batch"))(batch_size=8)


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ([6], r"'image', of shape \(6, 3.*4 parts"),
        ([2, 4], "different shapes"),
        ([4] * 3, "3 pipe"),
    ],
)
def test_batches_that_do_not_fit_the_sharding_are_refused(dataset, sizes, message):
    pipes = [training(dataset, batch_size=size) for size in sizes]
    with pytest.raises(PipelineError, match=message):
        next(DALIGenericIterator(pipes, NAMES, sharding=sharding("batch")))
