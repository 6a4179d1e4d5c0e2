from collections import Counter

import numpy as np
import pytest
from support import take

from raydali import LastBatchPolicy, fn, pipeline_def
from raydali.errors import CheckpointMismatchError, CorruptSampleError, DatasetError, PipelineError


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Two datasets. Each file holds its own name."""
    root = tmp_path_factory.mktemp("mixtures")
    for folder, count in [("big/x", 9), ("big/y", 3), ("small/z", 2)]:
        (root / folder).mkdir(parents=True)
        for number in range(count):
            (root / folder / f"{number}.jpg").write_text(f"{folder}/{number}")
    return root


def shard(graph, **settings):
    pipe = pipeline_def(graph, batch_size=4, num_threads=1, seed=3, **settings)()
    return pipe.shard(last_batch_policy=LastBatchPolicy.PARTIAL)


def epoch(batches):
    return [
        (np.array(file).tobytes().decode(), np.array(label).item())
        for files, labels in batches
        for file, label in zip(files, labels, strict=True)
    ]


def both(root, **options):
    datasets = [fn.readers.file(file_root=root / name) for name in ("big", "small")]
    return fn.readers.mix(datasets=datasets, **options)


def test_a_readers_own_outputs_are_not_paired_with_its_mixtures(root):
    def graph():
        files, labels = fn.readers.file(file_root=root / "big")
        return files, fn.readers.balance(files, labels)[1]

    with pytest.raises(PipelineError, match="in another order"):
        shard(graph)


def test_without_weights_each_sample_comes_once(root):
    names = [name for name, _ in epoch(shard(lambda: both(root, random_shuffle=True)))]
    assert sorted(names) == sorted(path.read_text() for path in root.rglob("*.jpg"))


def test_a_dataset_with_a_small_share_gets_through_all_its_samples_over_the_epochs(root):
    batches = shard(lambda: both(root, weights=[2, 3], samples_per_epoch=10, random_shuffle=True))
    epochs = [[name for name, _ in epoch(batches)] for _ in range(3)]
    assert [sum(name.startswith("big") for name in names) for names in epochs] == [4, 4, 4]
    times = Counter(name for names in epochs for name in names)
    assert sorted(times.values()) == [1] * 12 + [9, 9]


def test_each_datasets_own_operators_run_on_its_samples_alone(root):
    seen = []

    def shifted(label):
        seen.append(label.item())
        return label + 2

    def graph():
        files, labels = fn.readers.file(file_root=root / "small")
        small = files, fn.python_function(labels, function=shifted)
        return fn.readers.mix(datasets=[fn.readers.file(file_root=root / "big"), small])

    labels = {name.split("/")[1]: label for name, label in epoch(shard(graph))}
    assert labels == {"x": 0, "y": 1, "z": 2}
    assert set(seen) == {0}


def test_a_bad_sample_is_named_and_replaced_from_its_own_dataset(tmp_path):
    for number in range(8):
        np.save(tmp_path / f"{number}.npy", number)
    (tmp_path / "7.npy").write_bytes(b"")

    def graph():
        parts = (fn.readers.numpy(file_root=tmp_path, file_filter=f) for f in ("[0-5]*", "[67]*"))
        return fn.readers.mix(datasets=list(parts))

    with pytest.raises(CorruptSampleError, match=r"7\.npy \(index 7,"):
        list(shard(graph))
    batches = list(shard(graph, on_error="replace", max_error_rate=1.0))
    assert sorted(n for (own,) in batches for n in own.as_array()) == [0, 1, 2, 3, 4, 5, 6, 6]


def test_a_cache_changes_no_batch(dataset):
    def graph():
        datasets = [fn.readers.file(file_root=dataset / f"class{n}")[0] for n in range(2)]
        files = fn.readers.mix(datasets=datasets, weights=[3, 1], random_shuffle=True)
        return fn.resize(fn.decoders.image(files), size=8)

    assert take(shard(graph, cache="1MB"), 10) == take(shard(graph), 10)


def test_other_weights_are_another_order(root):
    state = shard(lambda: both(root, weights=[1, 1])).state_dict()
    shard(lambda: both(root, weights=[0.5, 0.5])).load_state_dict(state)
    with pytest.raises(CheckpointMismatchError):
        shard(lambda: both(root, weights=[1, 2])).load_state_dict(state)


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ({}, {0: 5, 1: 5}),
        ({"weights": [1, 3], "samples_per_epoch": 8}, {0: 2, 1: 6}),
        ({"weights": {1: 0, 0: 1}}, {0: 10}),
    ],
)
def test_classes_get_their_shares(root, options, counts):
    names = [f"{'xy'[label]}/{number}.jpg" for number in range(3) for label in (1, 0)]
    names += [f"x/{number}.jpg" for number in range(3, 9)]

    def graph():
        labels = ["xy".index(name[0]) for name in names]
        listed = {"files": names, "labels": labels, "exclude": ["y/0.jpg", "x/4.jpg"]}
        dataset = fn.readers.file(file_root=root / "big", **listed)
        return fn.readers.balance(*dataset, random_shuffle=True, **options)

    samples = epoch(shard(graph))
    assert Counter(label for _, label in samples) == counts
    assert all(name.split("/")[1] == "xy"[label] for name, label in samples)
    assert not {"big/y/0", "big/x/4"} & {name for name, _ in samples}


def files(root, **options):
    return fn.readers.file(file_root=root / "big", **options)


@pytest.mark.parametrize(
    ("graph", "error", "message"),
    [
        (lambda root: both(root, weights=[1]), PipelineError, "weights must have 2 values"),
        (lambda root: both(root, weights=[1, -1]), PipelineError, "must be 0 or more"),
        (lambda root: both(root, weights=[99, 1]), DatasetError, "would never be read"),
        (lambda root: both(root, samples_per_epoch=2**32), DatasetError, "past the limit"),
        (
            lambda root: fn.readers.mix(datasets=[files(root), files(root)[0]]),
            PipelineError,
            r"have \[2, 1\] outputs",
        ),
        (
            lambda root: fn.readers.mix(datasets=[(files(root)[0], files(root)[1])]),
            PipelineError,
            "must be the results of one reader",
        ),
        (
            lambda root: fn.readers.mix(datasets=[files(root, random_shuffle=True)]),
            PipelineError,
            "Move them to this call",
        ),
        (
            lambda root: fn.readers.balance(*files(root), weights=[1]),
            DatasetError,
            "The label 1 has no weight",
        ),
        (lambda root: fn.readers.balance(*both(root)), DatasetError, "needs a dataset of"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_mixed_says_why(root, graph, error, message):
    with pytest.raises(error, match=message):
        shard(lambda: graph(root))
