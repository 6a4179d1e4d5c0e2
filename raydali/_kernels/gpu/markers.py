"""Reading a JPEG's markers, to tell whether nvJPEG can be trusted with it."""

from raydali._graph.samples import Array

_FRAMES = (0xC0, 0xC1, 0xC2)  # baseline, extended and progressive, all with Huffman codes
_TABLES = (0xC4, 0xDB, 0xDD)
_ADOBE, _SCAN, _END = 0xEE, 0xDA, b"\xff\xd9"
_LUMA_SAMPLINGS = (0x11, 0x21, 0x12, 0x22, 0x41, 0x42)  # 4:4:4 to 4:1:0


def is_ordinary(file: Array) -> bool:
    """Whether it is 8-bit grey or YCbCr, has tidy headers, and has its end.

    nvJPEG may fill in what is missing and report success. So the CPU decodes all other files, and
    says which of them are corrupt.
    """
    data, at, framed = file.data, 2, False
    while at + 4 <= len(data) and data[at] == 0xFF:
        marker, end = data[at + 1], at + 2 + (data[at + 2] << 8 | data[at + 3])
        if marker == _SCAN:
            # A thumbnail's end lies before the scan, and some cameras append data after the end.
            return framed and (data[-2:] == _END or _END in bytes(data[end:]))
        if marker in _FRAMES:
            if framed or not _is_ordinary_frame(bytes(data[at + 4 : end])):
                return False
            framed = True
        elif marker == _ADOBE:
            segment = bytes(data[at + 4 : end])
            if segment.startswith(b"Adobe") and segment[11:12] != b"\x01":
                return False  # its channels are not YCbCr
        elif marker not in _TABLES and not 0xE0 <= marker <= 0xFE:
            return False
        at = end
    return False


def _is_ordinary_frame(frame: bytes) -> bool:
    names, samplings = frame[6::3], frame[7::3]
    if frame[:1] != b"\x08" or not samplings or names == b"RGB":
        return False
    return samplings[0] in _LUMA_SAMPLINGS and samplings[1:] in (b"", b"\x11\x11")
