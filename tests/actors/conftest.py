import pytest
import ray
import ray.cluster_utils
from support import STORE_BYTES


@pytest.fixture(scope="module")
def nodes():
    """A running Ray, with logical CPUs and GPUs to spare."""
    head = {"num_cpus": 8, "num_gpus": 2, "object_store_memory": STORE_BYTES}
    head["include_dashboard"] = False  # a dozen processes, which only job submission needs
    nodes = ray.cluster_utils.Cluster(initialize_head=True, head_node_args=head)
    ray.init(address=nodes.address)
    yield nodes
    ray.shutdown()
    nodes.shutdown()
