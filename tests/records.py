"""Writing TFRecord files without TensorFlow, which is slow to import."""

import struct

import google_crc32c


def field(number, data):
    """Of a protocol buffer, for under 16 KB of data."""
    return bytes([number << 3 | 2, len(data) & 127 | 128, len(data) >> 7]) + data


def example_of(**features):
    """A tf.train.Example. Each feature is a string, or else a list's kind and its packed values."""
    entries = b""
    for name, value in features.items():
        kind, data = value if isinstance(value, tuple) else (1, value)
        entries += field(1, field(1, name.encode()) + field(2, field(kind, field(1, data))))
    return field(1, entries)


def with_crc(data):
    crc = google_crc32c.value(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def record_of(data):
    return with_crc(struct.pack("<Q", len(data))) + with_crc(data)
