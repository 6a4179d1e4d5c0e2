"""Loaders on other nodes than the rank."""

import pytest
import ray
import ray.cluster_utils
from support import STORE_BYTES, eventually, pids, refilled, take, training

from raydali import Cluster


@pytest.fixture
def nodes():
    """A head with no room for loaders."""
    head = {"num_cpus": 0, "object_store_memory": STORE_BYTES}
    nodes = ray.cluster_utils.Cluster(initialize_head=True, head_node_args=head)
    yield nodes
    ray.shutdown()
    nodes.shutdown()


def test_losing_a_node_and_its_batches_changes_nothing(nodes, dataset, monkeypatch):
    doomed, spared = (nodes.add_node(num_cpus=1, object_store_memory=STORE_BYTES) for _ in "ab")
    monkeypatch.setenv("RAY_ADDRESS", nodes.address)  # as `ray job submit` does
    pipe = training(dataset, size=128, prefetch_queue_depth=8)  # too large to travel inline
    with Cluster(2) as cluster:
        where = {loader.node: loader.pid for loader in cluster.status().loaders}
        assert where.keys() == {doomed.node_id, spared.node_id}
        shard = cluster.serve(pipe).shard()
        seen = take(shard, 10)
        nodes.remove_node(doomed, allow_graceful=False)
        seen += take(shard, 30)

        eventually(lambda: pids(cluster) == [where[spared.node_id]])
        nodes.add_node(num_cpus=1, object_store_memory=STORE_BYTES)
        refilled(cluster, [where[doomed.node_id]])
        assert seen + take(shard, 10) == take(pipe.shard(), 50)
    assert ray.is_initialized()  # it is not the cluster's to stop
