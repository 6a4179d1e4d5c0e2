"""Trains a small network with Ray Train, on two workers that two loaders feed.

python examples/train.py [FOLDER]
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import ray.train.torch
import torch
from classifier import draw_images, network, recipe
from ray.train import RunConfig, ScalingConfig

import raydali
from raydali.plugin.pytorch import DALIGenericIterator


def loop(config: dict[str, Any]) -> None:
    torch.manual_seed(0)
    model = ray.train.torch.prepare_model(network(config["classes"]))
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    batches = DALIGenericIterator(config["feed"].shard(), ["image", "label"])
    losses = []
    for epoch in range(config["epochs"]):
        total = 0.0
        for (batch,) in batches:
            labels = batch["label"].squeeze(1).long()
            loss = torch.nn.functional.cross_entropy(model(batch["image"]), labels)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            total += loss.item()
        losses.append(total / len(batches))
        if ray.train.get_context().get_world_rank() == 0:
            print(f"epoch {epoch}: loss {losses[-1]:.3f}")
    with tempfile.TemporaryDirectory() as folder:
        torch.save(
            {"model": model.state_dict(), "data": batches.state_dict()}, f"{folder}/state.pt"
        )
        ray.train.report({"losses": losses}, ray.train.Checkpoint.from_directory(folder))


def main(data: Path | None, epochs: int, scratch: Path) -> int:
    root = data or draw_images(scratch / "images")
    pipe = recipe(root)
    pipe.build()  # a mistake in the path shows before Ray starts
    classes = max(sum(path.is_dir() for path in root.iterdir()), 2)
    with raydali.Cluster(num_loaders=2) as cluster:
        feed = cluster.serve(pipe, global_batch_size=32)
        result = ray.train.torch.TorchTrainer(
            loop,
            train_loop_config={"feed": feed, "classes": classes, "epochs": epochs},
            scaling_config=ScalingConfig(num_workers=2),
            run_config=RunConfig(storage_path=str(scratch / "runs")),
        ).fit()
        made = [loader.samples for loader in cluster.status().loaders]
    assert result.metrics
    first, last = result.metrics["losses"][0], result.metrics["losses"][-1]
    print(f"\nThe two loaders made {made[0]:,} and {made[1]:,} samples.")
    print(f"The loss {'fell' if last < first else 'did not fall'}: {first:.3f} -> {last:.3f}.")
    return 0 if last < first else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train a small network through a loader cluster.")
    parser.add_argument("data", nargs="?", type=Path, help="class folders (default: drawn images)")
    parser.add_argument("--epochs", type=int, default=12)
    options = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            sys.exit(main(options.data, options.epochs, Path(scratch)))
    except raydali.errors.RayDaliError as error:
        sys.exit(f"{type(error).__name__}: {error}")
