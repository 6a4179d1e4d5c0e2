"""Feeds resnet50.py's training from loader actors. The feed deals out the samples.

python examples/from_dali/resnet50_cluster.py FOLDER   (with train/ and val/ in it)
"""

import sys

import torch
from resnet50 import fit, imagenet

import raydali
from raydali.plugin.pytorch import DALIClassificationIterator, LastBatchPolicy


def batches_of(
    cluster: raydali.Cluster, root: str, training: bool, side: int, batch_size: int
) -> DALIClassificationIterator:
    pipe = imagenet(root, training, side, batch_size=batch_size, seed=12)
    feed = cluster.serve(pipe, last_batch_policy=LastBatchPolicy.PARTIAL)
    return DALIClassificationIterator(feed.shard(rank=0, world_size=1))


if __name__ == "__main__":
    from torchvision.models import resnet50

    network = resnet50().to("cuda" if torch.cuda.is_available() else "cpu")
    with raydali.Cluster(num_loaders=2) as cluster:
        train = batches_of(cluster, f"{sys.argv[1]}/train", True, 224, 64)
        val = batches_of(cluster, f"{sys.argv[1]}/val", False, 224, 64)
        fit(network, train, val, epochs=90)
