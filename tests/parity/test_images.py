"""Geometry and colour give what DALI's give, within the tolerances of docs/operators.md."""

import itertools

import numpy as np
import pytest
from PIL import Image
from support import encode, picture, write_files


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    upright = Image.Exif()
    upright[0x0112] = 6
    contents = [encode(picture(75, 100)), encode(picture(61, 45, 1), subsampling=0)]
    contents += [encode(picture(270, 40, 2), exif=upright), encode(picture(50, 50, 3), "PNG")]
    return write_files(tmp_path_factory.mktemp("small"), contents)


@pytest.fixture
def errors(both, small):
    """How far each value of an expression is from DALI's. `n` and `u` differ by sample."""

    def of(text):
        def graph(fn, types, files):
            x, shape = fn.decoders.image(files), fn.peek_image_shape(files, dtype=types.INT32)
            names = {"fn": fn, "t": fn.transforms, "np": np, "files": files, "x": x}
            names |= {"n": shape[1] // 9, "u": shape[1] / 300, "f": x / 255}
            return eval(text, vars(types) | names)

        ours, theirs = both(graph, small)
        assert [(a.shape, a.dtype) for a in ours] == [(b.shape, b.dtype) for b in theirs]
        pairs = zip(ours, theirs, strict=True)
        return np.concatenate([abs(a.astype(float) - b).ravel() for a, b in pairs])

    return of


POLICIES = ["pad", "trim_to_shape", "edge", "clamp", "reflect", "reflect_101", "wrap"]


@pytest.mark.parametrize(
    "text",
    [
        "fn.peek_image_shape(files)",
        "fn.peek_image_shape(files, adjust_orientation=False, image_type=GRAY, dtype=FLOAT)",
        "fn.decoders.image_crop(files, crop=[31, 20], crop_pos_x=u)",
        "fn.decoders.image_crop(files, crop_h=9, crop_w=u * 30, output_type=BGR)",
        "fn.decoders.image_slice(files, fn.stack(u / 2, u / 3), [0.5, 0.7])",
        "fn.decoders.image_slice(files, start=[3, 17], end=[30, 40], axis_names='HW')",
        "fn.slice(x, [0.1, 0.3], [0.7, 0.5])",
        "fn.slice(x, [3, 4], fn.stack(n, n))",
        "fn.slice(x, [3.5, 4.4], [0.5, 0.5], normalized_anchor=False)",
        "fn.slice(x, [0.1, 0.3], [7.5, 9.0], normalized_shape=False, axes=[0, 1])",
        "fn.slice(x, rel_start=[0.1, 0.7], rel_end=[0.7, 0.9])",
        "fn.slice(x, rel_start=[0.3, 0.1], rel_shape=[0.4, 0.6], dtype=FLOAT)",
        "fn.slice(x, start=n, rel_shape=0.5, axes=1)",
        "fn.slice(x, start=1, shape=2, axes=-1)",
        "fn.slice(x, start=[1], axis_names='C')",
        "fn.slice(f, end=[5, 6, 1], axes=[0, 1, 2])",
        "fn.slice(x, start=[1], shape=[1], axes=fn.stack(n % 3))",
        "fn.slice(x[0, :, 0], start=n, shape=3, axes=0)",
        "fn.slice(x, start=[60, 0], shape=[9, 9], out_of_bounds_policy='trim_to_shape')",
        "fn.slice(x, start=[-300, 2], shape=[9, 9], out_of_bounds_policy='pad', fill_values=-1)",
        "fn.slice(x, start=[-3, 2], shape=[9, 99], out_of_bounds_policy='pad', "
        "fill_values=[1, 2, 3])",
        "fn.slice(fn.crop_mirror_normalize(x, pad_output=True), start=[2, 3], shape=[9, 20])",
        "fn.slice(x, shape=5, axis_names='C', out_of_bounds_policy='pad', fill_values=9)",
        *(
            f"fn.slice(x, start=[-120, 30], shape=[300, 35], out_of_bounds_policy={policy!r})"
            for policy in POLICIES
        ),
        "fn.crop(x, crop=[64, 64], out_of_bounds_policy='reflect')",
        "fn.pad(x)",
        "fn.pad(f, axis_names='W', align=32, fill_value=u)",
        "fn.pad(x, axes=[0, 1], shape=[64, -1], fill_value=7)",
        "fn.pad(x, axes=[1, -1], shape=[1, 1], align=[16, 4])",
        "fn.pad(x[0, :, 0], shape=fn.stack(n * 12), align=fn.stack(n))",
        "fn.paste(x, ratio=1.7, fill_value=[1, 2, 3])",
        "fn.paste(x, ratio=1 + u, fill_value=9, paste_x=u, paste_y=1, min_canvas_size=99.5)",
        "fn.erase(x, anchor=[5, 10], shape=[20, 300], fill_value=[1, 2, 3])",
        "fn.erase(x, anchor=[3, 20, -5], shape=[5, 7, 6], axis_names='W', fill_value=u * 0 + 9)",
        "fn.erase(f, anchor=fn.stack(u, u), shape=[0.3, 0.5], normalized=True, "
        "centered_anchor=True, fill_value=0.5)",
        "fn.erase(x, anchor=[0.5, 0], shape=[9, 2], axes=[1, 2], normalized_anchor=True)",
        "fn.erase(x, shape=[9, 2])",
        "fn.erase(x, shape=[9, 2], fill_value=[123.675, -2.7, 300])",
        "fn.pad(x, fill_value=-1)",
        "fn.crop_mirror_normalize(x, crop=[70, 70], out_of_bounds_policy='pad', fill_values=-1, "
        "pad_output=True, dtype=UINT8)",
        "fn.slice(fn.reshape(x, src_dims=[0, 1, 2]), shape=[70, 70], out_of_bounds_policy='pad', "
        "fill_values=[1, 2, 3])",
        "fn.lookup_table(x, keys=[0, 100, 101, 100], values=[1, 2, 3.5, 4], default_value=-1)",
        "fn.lookup_table(x, keys=list(range(256)), values=list(range(300, 44, -1)), dtype=UINT8)",
        "fn.lookup_table(x * 300 - 600, keys=[0, 30000], values=[5, 6], dtype=INT16)",
        "fn.lookup_table(n, keys=[5], values=[0.5])",
        "fn.color_space_conversion(x, image_type=RGB, output_type=BGR)",
        "fn.rotate(x, angle=90)",
        "fn.rotate(x, angle=-180, interp_type=INTERP_NN)",
        "fn.warp_affine(x, matrix=[2, 0, -9, 0, 1, 4], fill_value=3, interp_type=INTERP_NN)",
        "fn.resize_crop_mirror(x, size=[0, 0], crop=[30, 60], mirror=n % 4)",
    ],
)
def test_exactly(errors, text):
    assert errors(text).max(initial=0) == 0


CONVERSIONS = itertools.permutations(["RGB", "BGR", "YCbCr", "GRAY"], 2)


@pytest.mark.parametrize(
    "text",
    [
        "fn.brightness(x, brightness=u * 3, brightness_shift=-0.1)",
        "fn.contrast(x, contrast=1.37)",
        "fn.contrast(fn.cast(x, dtype=INT16), contrast=0.99)",
        "fn.brightness_contrast(x, brightness=1.1, contrast=u, contrast_center=u * 200)",
        "fn.brightness_contrast(fn.hsv(x, hue=u, saturation=1.3, dtype=FLOAT), "
        "brightness=1.1, contrast=0.7, contrast_center=128, dtype=UINT8)",
        "fn.hsv(x, hue=u * 500, saturation=1.4, value=0.8)",
        "fn.hsv(f * 255, hue=-40)",
        "fn.hue(x, hue=120)",
        "fn.saturation(x, saturation=u)",
        "fn.color_twist(x, hue=10, saturation=u, brightness=1.2, contrast=u * 2)",
        "fn.color_twist(x, hue=100, contrast=3, dtype=INT16)",
        *(
            f"fn.color_space_conversion(fn.decoders.image(files, output_type=RGB)"
            f"[:, :, :{1 if old == 'GRAY' else 3}], image_type={old}, output_type={new})"
            for old, new in CONVERSIONS
        ),
        "fn.gaussian_blur(x, sigma=1.5)",
        "fn.gaussian_blur(fn.brightness(fn.reshape(x, src_dims=[0, 1, 2])), sigma=1.5)",
        "fn.gaussian_blur(fn.hsv(fn.reshape(x, src_dims=[0, 1, 2])), sigma=1.5)",
        "fn.gaussian_blur(x, window_size=[3, 11])",
        "fn.gaussian_blur(x, sigma=u * 4, window_size=n * 2 + 1)",
        "fn.normalize(x, scale=64, shift=128, dtype=UINT8)",
        "fn.rotate(x, angle=u * 400)",
        "fn.rotate(x, angle=-17, keep_size=True, fill_value=128)",
        "fn.rotate(x, angle=45, size=[33.5, 80], fill_value=0)",
        "fn.rotate(fn.cast(x, dtype=INT16), angle=100, fill_value=-5)",
        "fn.warp_affine(x, matrix=[0.9, 0.3, -9, -0.2, 1.1, 4.3])",
        "fn.warp_affine(x, t.rotation(angle=u * 90, center=[9, 20]), size=[50, 300], fill_value=9)",
        "fn.warp_affine(x, matrix=t.shear(shear=fn.stack(u, u / 3)), inverse_map=False)",
    ],
)
def test_within_a_level(errors, text):
    error = errors(text)
    assert error.max() <= 1
    assert error.mean() <= 0.02


@pytest.mark.parametrize(
    "text",
    [
        "fn.brightness_contrast(f, brightness=u, brightness_shift=0.1, contrast=1.5)",
        "fn.brightness(x, brightness=1 / 255, brightness_shift=0.5, dtype=FLOAT)",
        "fn.color_twist(f, hue=u * 99, saturation=0.5, brightness=1.2, contrast=u)",
        "fn.gaussian_blur(f, sigma=[0.5, 2])",
        "fn.gaussian_blur(x[:, :, 0], sigma=1.0, dtype=FLOAT) / 255",
        "fn.normalize(x)",
        "fn.normalize(x, axis_names='HW', ddof=1, epsilon=50)",
        "fn.normalize(x, axes=[1], scale=0.5, shift=1)",
        "fn.normalize(x, axes=[0, 1], batch=True)",
        "fn.normalize(x, mean=f[:1, :1, :1] * 99)",
        "fn.normalize(x, mean=100, stddev=30, epsilon=99)",
        "fn.normalize(x, mean=np.float32([[[90, 100, 110]]]))",
        "fn.normalize(x, stddev=f[:1] + 50, axes=[0])",
        "fn.normalize(x * 0, shift=2)",
        "t.translation(offset=fn.stack(u, u * 2, u))",
        "t.scale(scale=[2, 3], center=[1, 5])",
        "t.scale(scale=u, ndim=3)",
        "t.scale(t.translation(offset=[1, 2]), scale=2)",
        "t.rotation(t.translation(offset=[1, 2]), angle=u * 99, center=[3, 4], reverse_order=True)",
        "t.rotation(angle=40, axis=[1, 2, 3], center=[3, 4, 5])",
        "t.shear(shear=[1, 2, 3, 4, 5, 6], center=[3, 4, 5])",
        "t.shear(angles=fn.stack(u * 30, u * -20))",
        "t.crop(from_start=[1, 9], from_end=[5, 2], to_end=[3, 4])",
        "t.crop(from_start=[1, 9], from_end=[5, 2], to_start=-1, absolute=True)",
        "t.combine(t.rotation(angle=9), t.translation(offset=[1, 2]), t.scale(scale=[2, 3]))",
        "t.combine(t.rotation(angle=9), t.translation(offset=[1, 2]), reverse_order=True)",
    ],
)
def test_floats_up_to_rounding(errors, text):
    assert errors(text).max() <= 1e-4


@pytest.mark.parametrize(
    "text", ["fn.rotate(f, angle=33)", "fn.rotate(x, angle=9, dtype=FLOAT) / 255"]
)
def test_warped_floats_differ_by_the_drift_of_dalis_running_sum(errors, text):
    assert errors(text).max() <= 2e-3


def test_warps_of_real_photographs(both, real_data):
    paths = sorted(real_data.glob("imagenet-sample/*/*"))[::8]

    def graph(fn, types, files):
        return fn.rotate(fn.decoders.image(files), angle=17.3, fill_value=0)

    for ours, theirs in zip(*both(graph, paths), strict=True):
        error = abs(ours.astype(np.int16) - theirs)
        assert error.max() <= (1 if max(ours.shape) <= 700 else 3)
        assert error.mean() <= 0.05


def test_nearest_warps_differ_only_on_the_border_between_two_pixels(errors):
    assert (errors("fn.rotate(x, angle=u * 400, interp_type=INTERP_NN)") != 0).mean() <= 0.003


@pytest.mark.parametrize(
    "arguments",
    [
        "resize_shorter=48, crop=[40, 40], mirror=1",
        "size=[90, 70], crop_h=30, crop_w=u * 50, crop_pos_x=u, crop_pos_y=0.1, mirror=n % 4",
        "resize_x=33, interp_type=INTERP_CUBIC",
    ],
)
def test_resize_crop_mirror(errors, arguments):
    error = errors(f"fn.resize_crop_mirror(x, {arguments})")
    assert error.max() <= 2
    assert error.mean() <= 0.25


@pytest.mark.parametrize("dtype", ["UINT8", "FLOAT"])
def test_noise_is_distributed_alike(both, small, dtype):
    def graph(fn, types, files):
        grey = fn.cast(fn.decoders.image(files) * 0 + 20, dtype=getattr(types, dtype))
        return fn.noise.gaussian(grey, mean=3.0, stddev=15.0)

    ours, theirs = (np.array(samples) for samples in both(graph, small[:1], batch_size=4))
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    levels = np.arange(-40, 90)
    gaps = np.searchsorted(np.sort(ours, None), levels) - np.searchsorted(
        np.sort(theirs, None), levels
    )
    assert abs(gaps).max() / ours.size < 0.01  # Kolmogorov-Smirnov, p = 0.0003
    assert abs(np.corrcoef(ours[0].ravel(), ours[1].ravel())[0, 1]) < 0.03
