"""Kills a Ray Train worker in mid-epoch, and ends with the very weights of an unbroken run.

python examples/resume.py
"""

import os
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

import ray.train.torch
import torch
from classifier import draw_images, network, recipe
from ray.train import FailureConfig, RunConfig, ScalingConfig

import raydali
from raydali.plugin.pytorch import DALIGenericIterator

EPOCHS = 2  # of 8 steps
SAVE_EVERY = 5
FATAL_STEP = 12


def loop(config: dict[str, Any]) -> None:
    torch.manual_seed(0)
    model = ray.train.torch.prepare_model(network(4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    batches = DALIGenericIterator(config["feed"].shard(), ["image", "label"])
    rank, step = ray.train.get_context().get_world_rank(), 0

    if checkpoint := ray.train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            state = torch.load(f"{folder}/state.pt", weights_only=True)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        step = state["step"]
        batches.load_state_dict(state["data"])  # <- one line to restore the place in the data
        print(f"Resuming after step {step}.")

    while batches.epoch < EPOCHS:
        for (batch,) in batches:
            labels = batch["label"].squeeze(1).long()
            optimizer.zero_grad()
            torch.autograd.backward(
                torch.nn.functional.cross_entropy(model(batch["image"]), labels)
            )
            optimizer.step()
            step += 1

            if step % SAVE_EVERY == 0 or batches.epoch == EPOCHS:
                state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
                state["step"] = step
                state["data"] = batches.state_dict()  # <- and one line to save it
                with tempfile.TemporaryDirectory() as folder:
                    torch.save(state, f"{folder}/state.pt")
                    saved = ray.train.Checkpoint.from_directory(folder)
                    ray.train.report({}, saved if rank == 0 else None)

            if (step, rank) == (FATAL_STEP, 1) and config["fuse"].exists():
                config["fuse"].unlink()
                os.kill(os.getpid(), signal.SIGKILL)


def train(feed: raydali.Feed, scratch: Path, name: str) -> dict[str, torch.Tensor]:
    result = ray.train.torch.TorchTrainer(
        loop,
        train_loop_config={"feed": feed, "fuse": scratch / "fuse"},
        scaling_config=ScalingConfig(num_workers=2),
        run_config=RunConfig(name, str(scratch), failure_config=FailureConfig(max_failures=1)),
    ).fit()
    assert result.checkpoint
    return dict(torch.load(f"{result.checkpoint.path}/state.pt", weights_only=True)["model"])


def main(scratch: Path) -> int:
    with raydali.Cluster(num_loaders=2) as cluster:
        feed = cluster.serve(recipe(draw_images(scratch / "images")), global_batch_size=32)
        unbroken = train(feed, scratch, "unbroken")
        (scratch / "fuse").touch()  # the worker that finds this dies, once
        resumed = train(feed, scratch, "resumed")
    killed = not (scratch / "fuse").exists()
    same = all(torch.equal(unbroken[name], resumed[name]) for name in unbroken)
    print(f"\nA worker was killed: {killed}. The weights equal the unbroken run's: {same}.")
    return 0 if killed and same else 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
