"""Running pipelines on a pool of Ray actors."""

from raydali.actors._cluster import Cluster
from raydali.actors._feed import Feed
from raydali.actors._status import ClusterStatus, LoaderStatus, RankStatus

__all__ = ["Cluster", "ClusterStatus", "Feed", "LoaderStatus", "RankStatus"]
