"""Reads .npy files into PyTorch, in batches that may be larger than the dataset.

python examples/from_dali/numpy_arrays.py FOLDER
"""

import sys
from typing import Any

import raydali.fn as fn
import raydali.types as types
from raydali.pipeline import DataNode, pipeline_def
from raydali.plugin.pytorch import DALIGenericIterator, LastBatchPolicy


@pipeline_def(batch_size=8, num_threads=2, device_id=0)
def arrays(dtype: types.DALIDataType | None, reader: dict[str, Any]) -> DataNode:
    data = fn.readers.numpy(name="Reader", **reader)
    return data if dtype is None else fn.cast(data, dtype=dtype)


def batches_of(dtype: types.DALIDataType | None = None, **reader: Any) -> DALIGenericIterator:
    """`reader` says which files: file_root and file_filter, file_list, or files."""
    return DALIGenericIterator(
        arrays(dtype, reader),
        ["array"],
        reader_name="Reader",
        last_batch_policy=LastBatchPolicy.PARTIAL,
    )


if __name__ == "__main__":
    for (batch,) in batches_of(file_root=sys.argv[1], file_filter="*.npy", device="gpu"):
        print(batch["array"].dtype, list(batch["array"].shape))
