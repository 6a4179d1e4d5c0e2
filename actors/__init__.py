"""Running pipelines on a pool of Ray actors."""

from raydali.actors._cluster import Cluster, ClusterStatus
from raydali.actors._feed import Feed
from raydali.actors._loader import LoaderStatus

__all__ = ["Cluster", "ClusterStatus", "Feed", "LoaderStatus"]
