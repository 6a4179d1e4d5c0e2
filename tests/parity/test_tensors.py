"""Expressions and tensor operators give what DALI's give: the same text is fed to both."""

import importlib
import itertools

import numpy as np
import pytest

import raydali

TYPES = ["bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"]
TYPES += ["float32", "float64"]


def evaluate(library, texts):
    """The layout and the samples of each expression. `rows`, `image` and `mask` vary in shape."""
    fn, types = library.fn, library.types

    def const(values, dtype, layout=None):
        data = types.Constant(np.array(values), layout=layout)
        return fn.cast(data, dtype=types.to_dali_type(np.dtype(dtype)))

    with library.Pipeline(3, 1, device_id=None, seed=1) as pipe:
        _, label = fn.readers.file(files=[__file__] * 3, labels=[2, 3, 5])
        n = label[0]
        pixels = np.random.default_rng(0).integers(0, 256, (6, 7, 3))
        dense = const(pixels, "uint8", "HWC") + fn.cast(n, dtype=types.UINT8)
        names = {"fn": fn, "types": types, "np": np, "const": const, "label": label, "n": n}
        names |= {"dense": dense, "image": dense[:n, 1 : n + 2]}
        names |= {"math": importlib.import_module(f"{library.__name__}.math")}
        names |= {"newaxis": importlib.import_module(f"{library.__name__}.data_node").newaxis}
        pipe.set_outputs(*(eval(text, names) for text in texts))
    return [(output.layout(), [np.array(sample) for sample in output]) for output in pipe.run()]


@pytest.fixture
def alike(dali):
    def check(texts, rtol=0.0, atol=0.0):
        results = zip(texts, evaluate(raydali, texts), evaluate(dali, texts), strict=True)
        for text, (layout, ours), (expected_layout, theirs) in results:
            assert layout == expected_layout, text
            for a, b in zip(ours, theirs, strict=True):
                assert (a.dtype, a.shape) == (b.dtype, b.shape), text
                if a.dtype.kind == "f":
                    np.testing.assert_allclose(a, b, rtol, atol, err_msg=text)
                else:
                    np.testing.assert_array_equal(a, b, text)

    return check


@pytest.mark.parametrize("symbol", ["+", "-", "*", "/", "//", "%", "**", "<", "==", "&", ">>"])
def test_every_pair_of_types_is_promoted_as_in_dali(alike, symbol):
    pairs = itertools.product(TYPES[:-2] if symbol in ("&", ">>") else TYPES, repeat=2)
    texts = [
        f"const([-7, 0, 5, 100], {left!r}) {symbol} const([2, 3, 5, 1], {right!r})"
        for left, right in pairs
        if (left, right) != ("bool", "bool") or symbol in ("*", "<", "==", "&", ">>")
    ]
    alike(texts, rtol=1e-6)


def test_numbers_and_arrays_go_on_either_side(alike):
    values = ["3", "2.5", "True", "np.uint8(200)", "np.int64(3)", "np.float32(2)", "[1, 2.5, 3]"]
    values += ["types.Constant(200).uint8()", "types.Constant(3, types.FLOAT64)"]
    texts = [f"{x} {op} {v}" for x in ("image", "dense") for op in "+-*/>" for v in values]
    texts += [f"{v} {op} image" for op in "+-*/>" for v in values]
    texts += ["image - np.array([1, 2, 3])", "dense * np.ones((7, 1))", "image * n", "n - dense"]
    texts += ["-image", "+image", "~image", "~(image > 9)", "abs(image - 99)", "2 ** n", "n ** -1"]
    texts += ["image << 2", "1 << n", "64 >> n", "5 | n", "5 ^ n", "6 & n", "17 % n", "-17 // n"]
    texts += ["n != 3", "n <= 3", "n >= 3", "3 == n", "(n - 4.5) % 2", "image[0] + image"]
    alike(texts, rtol=1e-6)


def test_math(alike):
    special = {"min", "max", "pow", "fpow", "atan2", "clamp"}
    unary = sorted(set(importlib.import_module("raydali.math").__all__) - special)
    inputs = ["n", "image / 300 - 0.1", "const([0.5, 1.5, -2], 'float64')"]
    texts = [f"math.{name}({x})" for name in unary for x in inputs]
    texts += [f"math.{name}(image, n)" for name in sorted(special - {"clamp"})]
    texts += ["math.clamp(image, 50, n * 40)", "math.clamp(dense, [1, 99, 3], 100.5)"]
    texts += ["math.max(math.log(n - 3.5), 0)", "math.min(0, math.log(n - 3.5))"]
    alike(texts, rtol=1e-6)


def test_indexing(alike):
    indices = ["0", "-1, 1", "0, 0, 0", ":", "None", "1:", "::-1, ::2", ":, :, n - 3", "n - 1"]
    indices += ["n:100:-1", "-n:, :n, ::n - 4", "newaxis", "newaxis('F')", "0, newaxis('X'), :2"]
    indices += ["np.int64(1)", "types.Constant(1)"]
    texts = [f"{x}[{index}]" for x in ("image", "dense") for index in indices]
    alike([*texts, "image.shape()", "dense.shape(dtype=types.FLOAT)[1]", "n.shape()"])


def test_constants(alike):
    texts = [
        "fn.constant(fdata=[1.5], shape=[2], dtype=types.UINT8)",
        "fn.constant(idata=3)",
        "fn.constant(idata=[300, 1, 2, 3], shape=[2, 2], layout='HW', dtype=types.UINT8)",
        "types.Constant(1.7, types.INT32, device='cpu')",
        "types.Constant(3, shape=[2, 3])",
        "types.Constant([True, False])",
        "types.Constant([])",
        "types.Constant(np.arange(6.0).reshape(2, 3).T)",
        "types.Constant(np.arange(6), shape=[3, 2], layout='HW')",
        "types.Constant(np.array([2**40 + 1]), types.INT64)",
        "fn.cast(3, dtype=types.FLOAT)",
        "fn.cast(types.Constant(3.5), dtype=types.INT8)",
        "fn.flip(image, horizontal=types.Constant(0), vertical=types.Constant(1, device='cpu'))",
        "fn.flip(image[::-1, ::2, ::-1])",
        "fn.flip(np.arange(24, dtype='uint8').reshape(2, 4, 3))[0, 0, 0] * 1",
    ]
    alike(texts)
