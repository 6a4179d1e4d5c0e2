import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import ray
from ray import cloudpickle
from support import eventually, has_ended, make_dataset, pids, take, take_global, training

from raydali import Cluster, LastBatchPolicy, fn, pipeline_def, types
from raydali._runtime.equipment import Equipment
from raydali._runtime.requests import Request
from raydali.errors import CorruptSampleError, DatasetError, LoaderUnavailableError, PipelineError


@pytest.fixture(scope="module")
def cluster(nodes):
    with Cluster(2) as cluster:
        yield cluster


@pipeline_def(batch_size=5, seed=2)
def assorted(root):
    """Outputs that are ragged, repeated, scalar, and finished at the rank with drawn arguments."""
    files, labels = fn.readers.file(file_root=root, random_shuffle=True)
    crops, level = fn.decoders.image_random_crop(files), fn.random.uniform(range=(0, 255))
    halves = fn.crop_mirror_normalize(crops, mean=level, dtype=types.FLOAT16, pad_output=True)
    return files, crops, crops, halves, level, fn.cast(labels, dtype=types.INT64)


@pytest.mark.parametrize(("loaders", "cpus"), [(1, 3), (2, 1), (3, 0.5)])
def test_the_batches_are_those_in_process_with_any_number_of_loaders(nodes, dataset, loaders, cpus):
    with Cluster(loaders, cpus_per_loader=cpus) as cluster:
        for recipe in (training, assorted):
            feed = cluster.serve(recipe(dataset))
            assert take(feed.shard(), 20) == take(recipe(dataset).shard(), 20)
        eventually(lambda: all(loader.samples for loader in cluster.status().loaders))
        processes = [*pids(cluster), cluster.status().coordinator_pid]
        assert len(set(processes)) == loaders + 1
    eventually(lambda: all(map(has_ended, processes)))


@pytest.mark.parametrize("policy", LastBatchPolicy)
def test_each_rank_gets_what_it_would_in_process(cluster, dataset, policy):
    how = {"global_batch_size": 21, "last_batch_policy": policy}
    feed = cluster.serve(training(dataset), **how)
    for rank in range(3):
        assert take(feed.shard(rank, 3), 5) == take(training(dataset).shard(rank, 3, **how), 5)


def test_a_batch_can_come_from_several_loaders(nodes, dataset):
    with Cluster(3) as cluster:
        feed = cluster.serve(assorted(dataset, batch_size=23))
        outline = replace(feed._outline, order=replace(feed._outline.order, lanes=16))
        shard = replace(feed, _outline=outline).shard()
        assert take(shard, 12) == take(assorted(dataset, batch_size=23).shard(), 12)
        parts = shard._executor._split(Request(0, 0, np.arange(23)))
        assert len(parts) == 3


def test_only_8_bit_pixels_cross_the_network(dataset):
    plan, _ = training(dataset)._built().split()
    sent = plan.run(Request(0, 0, np.arange(4)), Equipment(1))
    assert [output.data.dtype.name for output in sent.outputs] == ["uint8", "int32"]


def test_outputs_are_writable_and_not_shared(cluster, dataset):
    arrays = [output.at(0) for output in next(cluster.serve(assorted(dataset)).shard())]
    assert all(array.flags.writeable for array in arrays)
    assert not np.shares_memory(arrays[1], arrays[2])


def test_a_feed_is_small_and_works_in_other_processes(cluster, dataset):
    paths = sorted(dataset.glob("*/*")) * 2000
    feed = cluster.serve(training(None, files=paths, seed=None))
    assert len(cloudpickle.dumps(feed)) < 20_000

    @ray.remote(num_cpus=0)
    def images(feed, rank):
        return next(feed.shard(rank, 2))[0].as_array()

    for rank in range(2):
        assert np.array_equal(ray.get(images.remote(feed, rank)), next(feed.shard(rank, 2))[0])


def test_torchruns_environment_names_the_rank(cluster, dataset, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert take(cluster.serve(training(dataset)).shard(), 2) == take(
        training(dataset).shard(1, 2), 2
    )


def test_a_checkpoint_of_8_ranks_and_4_loaders_resumes_anywhere(nodes, tmp_path):
    root = make_dataset(tmp_path / "before", 130)
    unbroken = take(training(root).shard(global_batch_size=48), 7)
    with Cluster(4) as cluster:
        feed = cluster.serve(training(root), global_batch_size=48)
        shards = [feed.shard(rank, 8) for rank in range(8)]
        assert take_global(shards, 2) == unbroken[:2]
        eventually(lambda: feed.checkpoint() == shards[0].state_dict())
        state = json.loads(json.dumps(feed.checkpoint()))

        moved = training(shutil.move(root, tmp_path / "after"))
        feed = cluster.serve(moved, global_batch_size=48)
        alone = [moved.shard(global_batch_size=48)]
        for shards in (alone, *([feed.shard(r, size) for r in range(size)] for size in (3, 16))):
            for shard in shards:
                shard.load_state_dict(state)
            assert take_global(shards, 5) == unbroken[2:]


def test_the_global_checkpoint_waits_for_the_slowest_rank_and_follows_a_restore(cluster, dataset):
    feed = cluster.serve(training(dataset, batch_size=2))
    fast = feed.shard(0, 2)
    take(fast, 1)
    early = fast.state_dict()
    take(fast, 8)
    assert feed.checkpoint() is None
    with feed.shard(1, 2) as slow:
        take(slow, 3)
    eventually(lambda: feed.checkpoint() == slow.state_dict())

    restored = [fast, feed.shard(1, 2)]
    for shard in restored:
        shard.load_state_dict(early)
    eventually(lambda: feed.checkpoint() == early)


def test_bad_data_raises_as_it_does_in_process_and_costs_no_loader(cluster, dataset, tmp_path):
    root = shutil.copytree(dataset, tmp_path / "copy")
    feed, before = cluster.serve(training(root, random_shuffle=False)), pids(cluster)
    (root / "class0/0005.jpg").write_bytes(b"\xff\xd8 not much of a JPEG")
    shard = feed.shard()
    next(shard)
    with pytest.raises(CorruptSampleError) as caught:
        next(shard)
    assert str(caught.value).startswith(f"{root}/class0/0005.jpg (index 5, epoch 0): ")
    os.remove(root / "class0/0005.jpg")
    with pytest.raises(DatasetError, match=r"0005\.jpg cannot be read"):
        next(shard)
    assert pids(cluster) == before


def test_each_loader_is_pinned_to_its_own_gpu(nodes):
    with Cluster(2, gpus_per_loader=1) as cluster:
        loaders = cluster.status().loaders
    assert sorted(loader.gpus for loader in loaders) == [("0",), ("1",)]
    assert {loader.node for loader in loaders} == {nodes.head_node.node_id}


def test_a_cluster_that_cannot_be_scheduled_says_what_it_wanted_and_what_exists(nodes):
    message = r"(?s)with 1 CPU and 4 GPU each.*Ray has 8 CPU and 2 GPU.*Add nodes, or lower"
    with pytest.raises(LoaderUnavailableError, match=message):
        Cluster(1, gpus_per_loader=4, timeout=1)


def test_a_closed_cluster_says_so(nodes, dataset):
    with Cluster(1) as cluster:
        feed = cluster.serve(training(dataset))
    for use in (lambda: next(feed.shard()), feed.checkpoint, lambda: cluster.scale(2)):
        with pytest.raises(LoaderUnavailableError, match="The cluster is closed") as caught:
            use()
    assert str(cloudpickle.loads(cloudpickle.dumps(caught.value))) == str(caught.value)


def test_mistakes_name_their_remedy(cluster, dataset):
    mistakes = {
        "Did you mean 'gpus_per_loader'": lambda: Cluster(1, gpu_per_loader=1),
        "num_loaders must be a whole number of 1 or more": lambda: Cluster(0),
        "cpus_per_loader must be 0 to 1, or a whole": lambda: Cluster(1, cpus_per_loader=1.5),
        "Call the function under pipeline_def": lambda: cluster.serve(training),
        "Remove shard_id and num_shards": lambda: cluster.serve(training(dataset, num_shards=2)),
        "such as 6 or 9": lambda: cluster.serve(training(dataset), global_batch_size=8).shard(0, 3),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(PipelineError, match=message):
            mistake()
