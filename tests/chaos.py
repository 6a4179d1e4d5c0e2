"""Random kills, freezes, rescales and resumes, each batch checked against the in-process one.

CI runs a few. For many: python tools/loopback.py python tests/chaos.py --faults 1000
"""

import argparse
import collections
import contextlib
import os
import random
import signal
import tempfile
from pathlib import Path

from support import eventually, has_ended, make_dataset, pids, take, take_global, training

from raydali import Cluster

WEIGHTS = {
    "kill a loader": 6,
    "kill all loaders": 2,
    "freeze a loader": 2,
    "kill the coordinator": 2,
    "rescale": 4,
    "resume": 4,
}


def wreak(dataset, faults, seed):
    """Causes that many faults, without waiting for the pool to heal, and counts each kind."""
    draw, caused = random.Random(seed), collections.Counter()
    pipe = training(dataset, size=96)
    reference = pipe.shard(global_batch_size=12)
    with Cluster(2, cpus_per_loader=0) as cluster:
        feed = cluster.serve(pipe, global_batch_size=12)
        shards, struck = [feed.shard()], set()

        def unharmed(find):
            return eventually(lambda: [p for p in find() if p not in struck and not has_ended(p)])

        def strike(victims, how):
            struck.update(victims)
            for pid in victims:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, how)

        for fault in draw.choices(list(WEIGHTS), list(WEIGHTS.values()), k=faults):
            if fault == "resume":
                state, ranks = draw.choice(shards).state_dict(), draw.choice([1, 2, 3, 4, 6])
                shards = [feed.shard(rank, ranks) for rank in range(ranks)]
                for shard in shards:
                    shard.load_state_dict(state)
            elif fault == "rescale":
                cluster.scale(draw.choice(list({1, 2, 3} - {cluster.status().wanted})), wait=False)
            elif fault == "kill the coordinator":
                strike(unharmed(lambda: [cluster.status().coordinator_pid]), signal.SIGKILL)
            else:
                loaders, share = unharmed(lambda: pids(cluster)), draw.random()
                victims = loaders if "all" in fault else [loaders[int(share * len(loaders))]]
                strike(victims, signal.SIGSTOP if "freeze" in fault else signal.SIGKILL)
            caused[fault] += 1
            steps = draw.randint(1, 12)
            assert take_global(shards, steps) == take(reference, steps), f"after {caused}"
        eventually(lambda: feed.checkpoint() == reference.state_dict())
    eventually(lambda: all(map(has_ended, struck)))
    return caused


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(dict(wreak(make_dataset(Path(folder), 101), options.faults, options.seed)))
