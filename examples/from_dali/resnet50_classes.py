"""The pipelines of resnet50.py in DALI's older style: a subclass, with operators as objects.

python examples/from_dali/resnet50_classes.py FOLDER   (with train/ and val/ in it)
"""

import sys

import torch
from resnet50 import MEAN, STD, fit

import raydali.ops as ops
import raydali.types as types
from raydali.pipeline import DataNode, Pipeline
from raydali.plugin.pytorch import DALIClassificationIterator


class ImageNet(Pipeline):
    def __init__(self, root: str, training: bool, side: int, batch_size: int) -> None:
        super().__init__(batch_size, num_threads=4, device_id=0, seed=12)
        self.read = ops.readers.File(file_root=root, random_shuffle=training, pad_last_batch=True)
        if training:
            self.decode = ops.decoders.ImageRandomCrop(device="mixed", random_area=[0.08, 1.0])
            size = {"resize_x": side, "resize_y": side}
        else:
            self.decode = ops.decoders.Image(device="mixed", output_type=types.RGB)
            size = {"resize_shorter": side * 8 // 7}
        self.resize = ops.Resize(device="gpu", interp_type=types.INTERP_TRIANGULAR, **size)
        self.normalize = ops.CropMirrorNormalize(
            device="gpu", crop=(side, side), mean=MEAN, std=STD, output_layout=types.NCHW
        )
        self.coin = ops.random.CoinFlip(probability=0.5 if training else 0.0)

    def define_graph(self) -> list[DataNode]:
        jpegs, labels = self.read(name="Reader")
        images = self.resize(self.decode(jpegs))
        return [self.normalize(images.gpu(), mirror=self.coin()), labels]


def batches_of(root: str, training: bool, side: int, batch_size: int) -> DALIClassificationIterator:
    pipe = ImageNet(root, training, side, batch_size)
    pipe.build()
    return DALIClassificationIterator(
        pipe, reader_name="Reader", fill_last_batch=False, auto_reset=True
    )


if __name__ == "__main__":
    from torchvision.models import resnet50

    network = resnet50().to("cuda" if torch.cuda.is_available() else "cpu")
    train = batches_of(f"{sys.argv[1]}/train", True, 224, 64)
    fit(network, train, batches_of(f"{sys.argv[1]}/val", False, 224, 64), epochs=90)
