"""Trains and validates ResNet-50 on ImageNet. Under torchrun, each rank reads its own slice.

python examples/from_dali/resnet50.py FOLDER   (with train/ and val/ in it)
"""

import os
import sys

import torch

import raydali.fn as fn
import raydali.types as types
from raydali.pipeline import DataNode, pipeline_def
from raydali.plugin.pytorch import DALIClassificationIterator, LastBatchPolicy

MEAN = [255 * value for value in (0.485, 0.456, 0.406)]
STD = [255 * value for value in (0.229, 0.224, 0.225)]


@pipeline_def(num_threads=4, exec_dynamic=True)
def imagenet(
    root: str, training: bool, side: int, rank: int = 0, world_size: int = 1
) -> tuple[DataNode, DataNode]:
    jpegs, labels = fn.readers.file(
        file_root=root,
        random_shuffle=training,
        shard_id=rank,
        num_shards=world_size,
        pad_last_batch=True,
        name="Reader",
    )
    triangular = types.DALIInterpType.INTERP_TRIANGULAR
    if training:
        images = fn.decoders.image_random_crop(
            jpegs,
            device="mixed",
            random_area=[0.08, 1.0],
            preallocate_width_hint=6000,
            preallocate_height_hint=6000,
        )
        images = fn.resize(images, resize_x=side, resize_y=side, interp_type=triangular)
    else:
        images = fn.decoders.image(jpegs, device="mixed", output_type=types.RGB)
        images = fn.resize(images, size=side * 8 // 7, mode="not_smaller", interp_type=triangular)
    images = fn.crop_mirror_normalize(
        images.gpu(),
        crop=(side, side),
        mean=MEAN,
        std=STD,
        mirror=fn.random.coin_flip() if training else False,
        dtype=types.FLOAT,
        output_layout="CHW",
    )
    return images, labels.gpu()


def batches_of(
    root: str, training: bool, side: int, batch_size: int, rank: int = 0, world_size: int = 1
) -> DALIClassificationIterator:
    gpu = int(os.environ.get("LOCAL_RANK", 0))
    pipe = imagenet(
        root, training, side, rank, world_size, batch_size=batch_size, device_id=gpu, seed=12 + rank
    )
    pipe.build()
    return DALIClassificationIterator(
        pipe, reader_name="Reader", last_batch_policy=LastBatchPolicy.PARTIAL, auto_reset=True
    )


def fit(
    model: torch.nn.Module,
    train: DALIClassificationIterator,
    val: DALIClassificationIterator,
    epochs: int,
) -> float:
    """Returns the last accuracy on this rank's part of `val`."""
    device = next(model.parameters()).device
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for epoch in range(epochs):
        model.train()
        for (batch,) in train:
            labels = batch["label"].to(device).squeeze(-1).long()
            loss = torch.nn.functional.cross_entropy(model(batch["data"].to(device)), labels)
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
        model.eval()
        right = []
        with torch.no_grad():
            for (batch,) in val:
                guesses = model(batch["data"].to(device)).argmax(1)
                right += (guesses == batch["label"].to(device).squeeze(-1)).tolist()
        accuracy: float = sum(right) / len(right)
        print(f"epoch {epoch}: {accuracy:.1%} of {len(right):,} images")
    return accuracy


if __name__ == "__main__":
    from torchvision.models import resnet50

    rank, world_size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    network = resnet50()
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
        network.cuda()
    if world_size > 1:
        torch.distributed.init_process_group()
        network = torch.nn.parallel.DistributedDataParallel(network)
    train = batches_of(f"{sys.argv[1]}/train", True, 224, 64, rank, world_size)
    val = batches_of(f"{sys.argv[1]}/val", False, 224, 64, rank, world_size)
    fit(network, train, val, epochs=90)
