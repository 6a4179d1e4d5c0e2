"""Image files that are unusual but good, and ways to damage one."""

import io
import itertools
import random
import struct
import zlib

import numpy as np
from PIL import Image
from support import encode, picture


def oriented(value, endian="<"):
    exif = Image.Exif()
    exif.endian = endian
    exif[0x010F], exif[0x0112] = "a camera", value
    return exif.tobytes()


def flat_blocks(samplings, mcus, progressive):
    """A JPEG with any sampling factors, which Pillow cannot write. Each block has one colour."""
    draw, blocks = random.Random(0), [mcus**2 * across * down for across, down in samplings]

    def segment(marker, *body):
        return bytes([0xFF, marker, 0, len(body) + 2, *body])

    def scan(components, first, last, bits):
        selectors = [byte for component in components for byte in (component, 0)]
        data = np.packbits([int(bit) for bit in bits]).tobytes()
        return segment(0xDA, len(components), *selectors, first, last, 0) + data

    width, height = (8 * mcus * max(factors) for factors in zip(*samplings, strict=True))
    factors = [byte for n, (h, v) in enumerate(samplings) for byte in (n + 1, 16 * h + v, 0)]
    file = b"\xff\xd8" + segment(0xDB, 0, *[16] * 64)
    file += segment(0xC2 if progressive else 0xC0, 8, 0, height, 0, width, 3, *factors)
    # Each table has one code, 0: for a difference of three bits, and for the end of a block.
    file += segment(0xC4, 0x00, 1, *[0] * 15, 3) + segment(0xC4, 0x10, 1, *[0] * 15, 0)
    differences = [f"0{draw.randrange(8):03b}" for _ in range(sum(blocks))]
    if progressive:
        file += scan([1, 2, 3], 0, 0, "".join(differences))
        file += b"".join(scan([n + 1], 1, 63, "0" * count) for n, count in enumerate(blocks))
    else:
        file += scan([1, 2, 3], 0, 63, "0".join(differences) + "0")
    return file + b"\xff\xd9"


def inks(pixels, **options):
    """A CMYK JPEG that uses its black ink, as a converted RGB image would not."""
    four = np.dstack([pixels, pixels[::-1, :, 0] // 2])
    file = io.BytesIO()
    Image.frombytes("CMYK", four.shape[1::-1], four.tobytes()).save(file, "JPEG", **options)
    return file.getvalue()


def png(pixels, *last_chunks):
    """A 16-bit PNG of 1 to 4 channels, which Pillow cannot write."""
    height, width, channels = pixels.shape
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    header = struct.pack(">IIBBBBB", width, height, 16, (0, 4, 2, 6)[channels - 1], 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), *last_chunks, b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def ordinary(pixels):
    """The same picture in every kind of file that must decode, by a name for the kind."""
    plain, cmyk, progressive = encode(pixels), inks(pixels), encode(pixels, progressive=True)
    alpha, transform = np.dstack([pixels, pixels[::-1, :, 0]]), cmyk.index(b"Adobe") + 11
    deep = alpha.astype(np.uint16) * 256 + 100
    return {
        **{f"subsampling {n}": encode(pixels, subsampling=n) for n in range(3)},
        "progressive": progressive,
        "restart markers": encode(pixels, restart_marker_blocks=2),
        "grey": encode(pixels, mode="L"),
        "CMYK": cmyk,
        "YCCK": cmyk[:transform] + b"\2" + cmyk[transform + 1 :],
        "CMYK, not Adobe's": cmyk.replace(b"Adobe", b"Other"),
        "trailing bytes": plain + b"trailing \xff\x00 bytes",
        "trailing zeros": plain + bytes(100),
        "bytes between segments": plain.replace(b"\xff\xda", b"junk\xff\xda"),
        "padded scan": plain[:-2] + b"junk" * 9 + plain[-2:],
        "unknown JFIF version": plain.replace(b"JFIF\0\1", b"JFIF\0\2"),
        "no end marker": plain[:-2],
        "progressive, no end marker": progressive[:-2],
        **{f"PNG {mode}": encode(pixels, "PNG", mode) for mode in ("1", "L", "P", "RGB")},
        **{f"PNG {mode}": encode(alpha, "PNG", mode) for mode in ("LA", "RGBA")},
        "PNG with a clear colour": encode(pixels, "PNG", "P", transparency=3),
        **{f"PNG, 16 bits x {n}": png(deep[..., :n]) for n in (1, 3, 4)},
        "PNG, EXIF last": png(deep[..., :3], b"eXIf" + oriented(8)[6:]),
        **{f"BMP {mode}": encode(pixels, "BMP", mode) for mode in ("1", "P", "RGB")},
        **{f"TIFF {mode}": encode(alpha, "TIFF", mode) for mode in ("L", "RGB", "RGBA")},
        "TIFF, LZW": encode(pixels, "TIFF", compression="tiff_lzw"),
        "WebP": encode(pixels, "WEBP"),
        "WebP, lossless": encode(pixels, "WEBP", lossless=True),
        "WebP with alpha": encode(alpha, "WEBP"),
        **{f"PNM {mode}": encode(pixels, "PPM", mode) for mode in ("1", "L", "RGB")},
        "JPEG 2000": encode(pixels, "JPEG2000"),
        **{
            f"{format}, turned": encode(pixels, format, exif=oriented(6))
            for format in ("JPEG", "PNG", "WEBP", "TIFF")
        },
    }


def damaged(pixels):
    """The picture with each kind of damage, by its name, with a pattern for the cause."""
    good, lossless = encode(pixels), encode(pixels, "PNG")
    progressive = encode(pixels, progressive=True)
    restarts = encode(pixels, restart_marker_blocks=1)
    size, scan = good.index(b"\xff\xc0") + 5, good.index(b"\xff\xda") + 14
    half = (scan + len(good)) // 2
    return {
        "empty": (b"", "the file is empty"),
        "html": (b"<html>404</html>", "no image of a known format; it starts with b'<html>"),
        "cut in the header": (good[:100], "cut short at 100 bytes"),
        "cut in the scan": (good[:half], r"ends after [2-6]?\d% of its rows"),
        "cut between scans": (progressive[: progressive.rindex(b"\xff\xc4")], "cut short"),
        "cut in the last scan": (progressive[:-12], "cut short"),
        "blank end": (good[:half] + bytes(len(good) - half), r"last \d+ bytes are blank"),
        "stray marker": (good[:half] + b"\xff\xd3" + good[half:], "premature end"),
        "bad code": (good[:scan] + b"\xff\x00" * 4 + good[scan:], "bad Huffman code"),
        "restart out of step": (restarts.replace(b"\xff\xd1", b"\xff\xd5"), "instead of RST1"),
        "no scan data": (good[:scan] + b"\xff\xd9", "premature end"),
        "huge": (good[:size] + b"\xfd\xe8" * 2 + good[size + 4 :], "claims 65000 x 65000"),
        "cut png": (lossless[:900], "PNG is cut short at 900 bytes"),
        "png with a hole": (lossless[:900] + bytes(8) + lossless[908:], "match their checksum"),
    }


def make_damaged_dataset(root, count, every):
    """`count` small images, one in `every` of them bad. Returns the causes, by path."""
    pictures = [picture(32 + 4 * n, 56 - 4 * n, n) for n in range(6)]
    odd = [data for p in pictures for data in ordinary(p).values()]
    good = itertools.cycle(odd + [encode(p, quality=q) for p in pictures for q in range(1, 100)])
    bad = itertools.cycle([pair for p in pictures for pair in damaged(p).values()])
    causes = {}
    for label in range(10):
        (root / f"class{label}").mkdir(parents=True)
    for number in range(count):
        path = root / f"class{number * 10 // count}" / f"{number:05}.jpg"
        if number % every == every // 2:
            data, causes[str(path)] = next(bad)
        else:
            data = next(good)
        path.write_bytes(data)
    return causes
