"""Trains a small Keras classifier with `Model.fit`.

python examples/from_dali/keras_fit.py FOLDER   (of class folders)
"""

import sys
from pathlib import Path

import tensorflow as tf

import raydali.fn as fn
import raydali.plugin.tf as dali_tf
from raydali.pipeline import DataNode, pipeline_def


@pipeline_def(num_threads=4, device_id=0, seed=1)
def photos(root: Path, side: int) -> tuple[DataNode, DataNode]:
    jpegs, labels = fn.readers.file(file_root=str(root), random_shuffle=True, name="Reader")
    images = fn.random_resized_crop(fn.decoders.image(jpegs, device="mixed"), size=[side, side])
    images = fn.crop_mirror_normalize(
        images, mean=[128.0], std=[64.0], mirror=fn.random.coin_flip(), output_layout="HWC"
    )
    return images, labels.gpu()


def fit(root: Path, side: int, batch_size: int, epochs: int) -> list[float]:
    """Returns each epoch's accuracy."""
    pipe = photos(root, side, batch_size=batch_size)
    with tf.device("/gpu:0"):
        dataset = dali_tf.DALIDataset(
            pipeline=pipe,
            batch_size=batch_size,
            output_shapes=((batch_size, side, side, 3), (batch_size,)),
            output_dtypes=(tf.float32, tf.int32),
            device_id=0,
        )
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [
            layers.Input((side, side, 3)),
            layers.Conv2D(16, 3, activation="relu"),
            layers.GlobalAveragePooling2D(),
            layers.Dense(sum(path.is_dir() for path in root.iterdir()), activation="softmax"),
        ]
    )
    model.compile(
        tf.keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy", metrics=["acc"]
    )
    steps = -(-pipe.epoch_size("Reader") // batch_size)
    return list(model.fit(dataset, epochs=epochs, steps_per_epoch=steps).history["acc"])


if __name__ == "__main__":
    fit(Path(sys.argv[1]), side=128, batch_size=32, epochs=10)
