"""A user's module, which is installed nowhere and reaches the nodes with the job."""

import hashlib

from raydali import fn, pipeline_def


def negative(image):
    return 255 - image


@pipeline_def(batch_size=4, seed=3, prefetch_queue_depth=8)
def recipe(root):
    files, labels = fn.readers.file(file_root=root, random_shuffle=True)
    images = fn.random_resized_crop(fn.decoders.image(files), size=128)  # too large to go inline
    return fn.python_function(images, function=negative), labels


def digest(batch):
    return hashlib.sha256(b"".join(output.as_array().tobytes() for output in batch)).hexdigest()
