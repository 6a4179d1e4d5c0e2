import json
import tempfile

import numpy as np
import ray.train
from ray.train.torch import TorchTrainer
from support import training

import raydali
from raydali import Cluster


def test_a_run_resumes_on_another_number_of_workers(nodes, dataset, tmp_path):
    def loop(config):
        shard = config["feed"].shard()
        if checkpoint := ray.train.get_checkpoint():
            shard.load_state_dict(raydali.load_checkpoint(f"{checkpoint.path}/data.json"))
        seen = [next(iter(shard)).info.index.tolist() for _ in range(3)]
        context = ray.train.get_context()
        name = f"{context.get_world_size()}-{context.get_world_rank()}.json"
        (tmp_path / name).write_text(json.dumps(seen))
        with tempfile.TemporaryDirectory() as folder:
            raydali.save_checkpoint(shard.state_dict(), f"{folder}/data.json")
            ray.train.report({}, ray.train.Checkpoint.from_directory(folder))

    steps = []
    with Cluster(1) as cluster:
        feed = cluster.serve(training(dataset), global_batch_size=6)
        for workers in (2, 1):
            TorchTrainer(
                loop,
                train_loop_config={"feed": feed},
                scaling_config=ray.train.ScalingConfig(num_workers=workers),
                run_config=ray.train.RunConfig("the same run", str(tmp_path)),
            ).fit()
            ranks = [
                json.loads((tmp_path / f"{workers}-{r}.json").read_text()) for r in range(workers)
            ]
            steps += np.array(ranks).transpose(1, 2, 0).reshape(3, 6).tolist()
    unbroken = training(dataset).shard(global_batch_size=6)
    assert steps == [next(iter(unbroken)).info.index.tolist() for _ in range(6)]
