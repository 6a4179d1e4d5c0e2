"""A job that writes a hash of each batch. It pauses in mid-run until a file appears."""

import json
import sys
import time
from pathlib import Path

import ray
from own_module import digest, recipe

import raydali


@ray.remote(num_cpus=1, label_selector={"role": "trainer"})
class Rank:
    def __init__(self, feed):
        self.shard = feed.shard(0, 1)

    def take(self, steps):
        return [digest(next(iter(self.shard))) for _ in range(steps)]


dataset, folder = sys.argv[1], Path(sys.argv[2])
with raydali.Cluster(2, label_selector={"role": "loader"}) as cluster:
    rank = Rank.remote(cluster.serve(recipe(dataset), name="train"))
    seen = ray.get(rank.take.remote(10))
    while not (folder / "go on").exists():
        time.sleep(0.05)
    seen += ray.get(rank.take.remote(30))
    (folder / "seen").write_text(json.dumps(seen))
