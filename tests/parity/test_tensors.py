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
    texts += [f"{v} {op} image" for op in "+-*/" for v in values] + ["99 > image"]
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


def test_filled_arrays(alike):
    texts = ["fn.zeros()", "fn.ones(shape=image.shape(dtype=types.INT32), layout='HWC')"]
    texts += ["fn.zeros(shape=[2, 0], dtype=types.FLOAT16)", "fn.full(n, shape=[2, 2])"]
    texts += ["fn.full([1.5, 2], shape=[3, 2], layout='AB')", "fn.full_like(image, 1.5)"]
    texts += ["fn.full_like(image, [1, 300, 3])", "fn.zeros_like(image)"]
    alike([*texts, "fn.ones_like(dense, dtype=types.BOOL)"])


@pytest.mark.filterwarnings("ignore:.*fn.shapes. is now deprecated")
def test_rearranging(alike):
    calls = [
        "reshape(X, shape=[-1, 3])",
        "reshape(X, shape=[3, -1, 1])",
        "reshape(X, shape=fn.stack(n * 0 - 1, X.shape(dtype=types.INT32)[0]))",
        "reshape(X[:, :, 0], X.shape(dtype=types.INT32)[1::-1])",
        "reshape(X, layout='ABC')",
        "reshape(X, layout='')",
        "reshape(X, rel_shape=[1, -1])",
        "reshape(X, rel_shape=[1, 1, 0.34, -1])",
        "reshape(X, src_dims=[2, 0, 1])",
        "reshape(X, src_dims=[-1, 1, 0], rel_shape=[3, 1, -1], layout='ABC')",
        "reshape(X[:0], shape=[-1, 4])",
        "reinterpret(X + 70000, dtype=types.UINT16)",
        "reinterpret(X[:, :, :2], dtype=types.INT16)",
        "reinterpret((X + 1)[:0], dtype=types.UINT8)",
        "reinterpret(X * 1.5, dtype=types.INT8, shape=[-1, 4])",
        "transpose(X)",
        "transpose(X, perm=[2, 0, 1])",
        "transpose(X, perm=[2, 0, 1], transpose_layout=False)",
        "transpose(X, perm=[1, 0, 2], output_layout='ABC')",
        "squeeze(X[:1, :, :1], axes=[0, 2])",
        "squeeze(X[:, :1], axis_names='W')",
        "expand_dims(X, axes=1)",
        "expand_dims(X, axes=[4, 0], new_axis_names='YF')",
        "cat(X)",
        "cat(X, X[:1], X)",
        "cat(X, X[:, :, :1], axis=-1)",
        "cat(X, X, axis_name='W')",
        "stack(X, X[::-1])",
        "stack(X, X[::-1], axis=-1, axis_name='Z')",
        "one_hot(X[:, :, 0] % 5, num_classes=4, axis=0, axis_name='C', dtype=types.UINT8)",
        "one_hot(X / 100, num_classes=3, on_value=0.9, off_value=0.05)",
        "cast_like(X * 1.5, X)",
        "copy(X)",
        "shapes(X, dtype=types.INT32)",
    ]
    texts = [f"fn.{call}".replace("X", x) for call in calls for x in ("image", "dense")]
    texts += ["fn.one_hot(label, num_classes=4)", "fn.one_hot(label, num_classes=6, axis=-1)"]
    alike([*texts, "fn.reshape(label, shape=[])", "fn.stack(n, 7, axis_name='A')"])


def test_reductions(alike):
    choices = ["", "axes=0", "axes=[0, -1], keep_dims=True", "axis_names='HW'", "axes=[]"]
    texts = []
    for x, axes in itertools.product(["image", "dense", "image - 99", "dense / 7"], choices):
        for name in ("sum", "min", "max", "mean", "mean_square", "rms"):
            texts.append(f"fn.reductions.{name}({x}, {axes})")
        texts.append(f"fn.reductions.variance({x}, fn.reductions.mean({x}, {axes}), {axes})")
    texts += ["fn.reductions.std_dev(image, 3.0, ddof=1)"]
    texts += ["fn.reductions.sum(image, dtype=types.UINT8)"]
    texts += ["fn.reductions.sum(image, dtype=types.FLOAT)"]
    texts += ["fn.reductions.mean(image + 0, dtype=types.INT32)"]
    texts += [f"fn.reductions.{name}(image[:0] / 2)" for name in ("sum", "min", "max", "mean")]
    texts += [f"fn.reductions.{name}(n + np.float32([1, np.nan, 2]))" for name in ("min", "max")]
    texts += ["fn.reductions.sum(fn.full(n / 7, shape=[300, 400, 3]), axes=[0, 1])"]
    alike(texts, rtol=1e-5)


def test_a_batch_is_permuted(alike):
    alike(["fn.permute_batch(image, indices=[2, 2, 0])", "fn.permute_batch(dense, indices=n % 3)"])


def test_random_arrays_have_dalis_types_shapes_and_layouts(alike):
    calls = ["uniform(image)", "coin_flip(image)", "normal(image)", "beta(image)", "normal()"]
    calls += ["normal(shape=label, dtype=types.INT16)", "beta(shape=[2], dtype=types.FLOAT64)"]
    calls += ["choice(n)", "choice(image)", "choice(image, shape=[4])", "choice([1.5, 2], image)"]
    calls += ["choice(image, shape=[1, 2])"]
    alike([*(f"fn.zeros_like(fn.random.{call})" for call in calls), "fn.batch_permutation() * 0"])


def test_boxes_and_points_move_as_in_dali(alike):
    calls = [
        "bb_flip(X)",
        "bb_flip(X, ltrb=True, horizontal=n % 2, vertical=n // 3)",
        "bb_flip(fn.reshape(X, shape=[-1]), horizontal=0, vertical=1)",
        "bb_flip(X[:0])",
        "bbox_paste(X, ratio=n * 0.7)",
        "bbox_paste(X, ratio=3.0, paste_x=1.0, paste_y=n / 7, ltrb=True)",
        "coord_flip(X[:, :1])",
        "coord_flip(X[:, :2], layout='yx', center_x=n / 3)",
        "coord_flip(X[:, :3], flip_x=0, flip_y=n % 2, flip_z=1, center_z=-2.0)",
        "coord_transform(X)",
        "coord_transform(X, M=n / 2, T=[1.0, 2, 3, 4])",
        "coord_transform(X[:, :2], M=[1.0, 2, 3, 4, 5, 6], T=n * 1.0)",
        "coord_transform(X[:, :3], MT=X[:2])",
        "coord_transform(X, MT=2.0)",
    ]
    inputs = [f"fn.reshape({x}[:, :4, 0] / 256, layout='')" for x in ("dense", "dense[:n]")]
    texts = [f"fn.{call}".replace("X", x) for call in calls for x in inputs]
    texts += ["fn.coord_transform(image, MT=np.array([[2.0, 0.25, 0, -40]]), dtype=types.UINT8)"]
    alike([*texts, "fn.coord_transform(image, M=[0.25, 0.5, 0.25])"], atol=1e-6)
