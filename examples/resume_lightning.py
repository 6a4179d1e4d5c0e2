"""Resumes PyTorch Lightning under Ray Train in mid-epoch, and ends as the unbroken run did.

python examples/resume_lightning.py
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import lightning.pytorch as pl
import torch
from classifier import draw_images, network, recipe
from ray.train import RunConfig, ScalingConfig
from ray.train.lightning import RayDDPStrategy, RayLightningEnvironment
from ray.train.torch import TorchTrainer

import raydali
from raydali.plugin.pytorch import DALIGenericIterator

EPOCHS = 3  # of 8 steps
SAVE_EVERY = 11


class Classifier(pl.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = network(4)

    def training_step(self, batches: list[dict[str, torch.Tensor]]) -> torch.Tensor:
        (batch,) = batches
        labels = batch["label"].squeeze(1).long()
        return torch.nn.functional.cross_entropy(self.network(batch["image"]), labels)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.05, momentum=0.9)


def loop(config: dict[str, Any]) -> None:
    torch.manual_seed(0)
    saving = pl.callbacks.ModelCheckpoint(
        config["folder"], "{step}", save_top_k=-1, every_n_train_steps=SAVE_EVERY
    )
    trainer = pl.Trainer(
        max_epochs=EPOCHS,
        strategy=RayDDPStrategy(),  # type: ignore[no-untyped-call]
        plugins=[RayLightningEnvironment()],  # type: ignore[no-untyped-call]
        callbacks=[saving],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    # Lightning finds the iterator's state_dict and load_state_dict, and needs nothing more.
    batches = DALIGenericIterator(config["feed"].shard(), ["image", "label"])
    trainer.fit(Classifier(), batches, ckpt_path=config["resume"])
    trainer.save_checkpoint(config["folder"] / "end.ckpt")


def train(feed: raydali.Feed, workers: int, folder: Path, resume: Path | None) -> dict[str, Any]:
    TorchTrainer(
        loop,
        train_loop_config={"feed": feed, "folder": folder, "resume": resume},
        scaling_config=ScalingConfig(num_workers=workers),
        run_config=RunConfig(storage_path=str(folder)),
    ).fit()
    return dict(torch.load(folder / "end.ckpt", weights_only=True))


def main(workers: int, scratch: Path) -> int:
    with raydali.Cluster(num_loaders=1) as cluster:
        feed = cluster.serve(recipe(draw_images(scratch / "images")), global_batch_size=32)
        unbroken = train(feed, workers, scratch / "unbroken", None)
        saved = scratch / f"unbroken/step={SAVE_EVERY}.ckpt"
        resumed = train(feed, workers, scratch / "resumed", saved)
    ours, theirs = resumed["state_dict"], unbroken["state_dict"]
    same = all(torch.equal(ours[name], theirs[name]) for name in theirs)
    print(
        f"\nResumed after step {SAVE_EVERY} of {resumed['global_step']}. "
        f"The weights equal the unbroken run's: {same}."
    )
    return 0 if same else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(parser.parse_args().workers, Path(scratch)))
