"""The enumerations that pipelines use, with DALI's names and numbers."""

import enum
from typing import Any

import numpy as np


class DALIDataType(enum.IntEnum):
    """The type of a tensor's elements."""

    UINT8 = 0
    UINT16 = 1
    UINT32 = 2
    UINT64 = 3
    INT8 = 4
    INT16 = 5
    INT32 = 6
    INT64 = 7
    FLOAT16 = 8
    FLOAT = 9
    FLOAT64 = 10
    BOOL = 11


class DALIImageType(enum.IntEnum):
    """The colour space of a decoded image. `ANY_DATA` keeps the file's own channels."""

    RGB = 0
    BGR = 1
    GRAY = 2
    YCbCr = 3
    ANY_DATA = 4


class DALIInterpType(enum.IntEnum):
    """A resampling filter. `INTERP_TRIANGULAR` is another name for `INTERP_LINEAR`."""

    INTERP_NN = 0
    INTERP_LINEAR = 1
    INTERP_CUBIC = 2
    INTERP_LANCZOS3 = 3
    INTERP_TRIANGULAR = 4
    INTERP_GAUSSIAN = 5


class LastBatchPolicy(enum.Enum):
    """What becomes of an epoch's last step, when the samples do not fill it."""

    FILL = 0
    """Pad it with repeated samples, which have `info.valid` false."""
    DROP = 1
    """Leave it out."""
    PARTIAL = 2
    """Shorten it. A rank that would get nothing gets one sample of padding."""


UINT8 = DALIDataType.UINT8
UINT16 = DALIDataType.UINT16
UINT32 = DALIDataType.UINT32
UINT64 = DALIDataType.UINT64
INT8 = DALIDataType.INT8
INT16 = DALIDataType.INT16
INT32 = DALIDataType.INT32
INT64 = DALIDataType.INT64
FLOAT16 = DALIDataType.FLOAT16
FLOAT = DALIDataType.FLOAT
FLOAT64 = DALIDataType.FLOAT64
BOOL = DALIDataType.BOOL

RGB = DALIImageType.RGB
BGR = DALIImageType.BGR
GRAY = DALIImageType.GRAY
YCbCr = DALIImageType.YCbCr
ANY_DATA = DALIImageType.ANY_DATA

INTERP_NN = DALIInterpType.INTERP_NN
INTERP_LINEAR = DALIInterpType.INTERP_LINEAR
INTERP_CUBIC = DALIInterpType.INTERP_CUBIC
INTERP_LANCZOS3 = DALIInterpType.INTERP_LANCZOS3
INTERP_TRIANGULAR = DALIInterpType.INTERP_TRIANGULAR
INTERP_GAUSSIAN = DALIInterpType.INTERP_GAUSSIAN

NCHW = "CHW"
NHWC = "HWC"
SAME = ""
CPU_ONLY_DEVICE_ID = -99999


def to_numpy_type(dtype: DALIDataType) -> type[np.generic]:
    """The NumPy scalar type for `dtype`."""
    scalar: type[np.generic] = np.dtype("float32" if dtype == FLOAT else dtype.name.lower()).type
    return scalar


def to_dali_type(dtype: np.dtype[Any] | type[np.generic]) -> DALIDataType:
    """The `DALIDataType` for a NumPy `dtype`."""
    name = np.dtype(dtype).name
    return FLOAT if name == "float32" else DALIDataType[name.upper()]
