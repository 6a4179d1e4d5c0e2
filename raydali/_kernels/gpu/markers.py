"""Reading a JPEG's markers, to tell whether nvJPEG can be trusted with it."""

import enum

from raydali._graph.samples import Array

_PROGRESSIVE = 0xC2
_FRAMES = (0xC0, 0xC1, _PROGRESSIVE)  # all with Huffman codes
_TABLES = (0xC4, 0xDB, 0xDD)
_ADOBE, _SCAN, _END = 0xEE, 0xDA, b"\xff\xd9"
_LUMA_SAMPLINGS = (0x11, 0x21, 0x12, 0x22, 0x41, 0x42)  # 4:4:4 to 4:1:0


class Kind(enum.IntEnum):
    """A decoder that takes one kind takes those before it too."""

    ONE_SCAN = 0
    MANY_SCANS = 1
    ODD = 2


def kind_of(file: Array) -> Kind:
    """It is odd unless it is 8-bit grey or YCbCr, has tidy headers, and has its end.

    nvJPEG may fill in what is missing and report success. So the CPU decodes odd files, and says
    which of them are corrupt.
    """
    data, at, channels, progressive = file.data, 2, 0, False
    while at + 4 < len(data) and data[at] == 0xFF:
        marker, end = data[at + 1], at + 2 + (data[at + 2] << 8 | data[at + 3])
        if marker == _SCAN:
            # A thumbnail's end lies before the scan, and some cameras append data after the end.
            if not channels or not (data[-2:] == _END or _END in bytes(data[end:])):
                break
            return Kind.MANY_SCANS if progressive or data[at + 4] < channels else Kind.ONE_SCAN
        if marker in _FRAMES:
            frame = bytes(data[at + 4 : end])
            if channels or not _is_ordinary(frame):
                break
            channels, progressive = frame[5], marker == _PROGRESSIVE
        elif marker == _ADOBE:
            segment = bytes(data[at + 4 : end])
            if segment.startswith(b"Adobe") and segment[11:12] != b"\x01":
                break  # its channels are not YCbCr
        elif marker not in _TABLES and not 0xE0 <= marker <= 0xFE:
            break
        at = end
    return Kind.ODD


def _is_ordinary(frame: bytes) -> bool:
    names, samplings = frame[6::3], frame[7::3]
    if frame[:1] != b"\x08" or not samplings or names == b"RGB":
        return False
    return samplings[0] in _LUMA_SAMPLINGS and samplings[1:] in (b"", b"\x11\x11")
