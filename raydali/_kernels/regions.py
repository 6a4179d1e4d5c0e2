"""The region of each array that `fn.readers.numpy` is asked for."""

import numpy as np

from raydali._graph.samples import Array, SampleError, Samples
from raydali._kernels.registry import Argument, Context, kernel
from raydali._kernels.saturate import round_half_away, saturate

_MOST_PADDING = 1 << 30  # values
_FAR = 2**53


@kernel("region")
def region(
    context: Context,
    arrays: Samples,
    *,
    axes: tuple[int, ...],
    policy: str,
    fill: float,
    **limits: Argument,
) -> Samples:
    """`limits` are DALI's arguments less their "roi_", such as `start` and `rel_shape`."""
    ndim = arrays[0].ndim
    if not all(-ndim <= axis < ndim for axis in axes):
        raise SampleError(0, f"roi_axes={list(axes)} does not fit an array of {ndim} dimensions")
    chosen = [axis % ndim for axis in axes] or list(range(ndim))
    shapes = np.array([array.shape for array in arrays])
    extents, given = shapes[:, chosen], {}
    for name, value in limits.items():
        relative = name.startswith("rel_")
        key, dtype = name.removeprefix("rel_"), np.float32 if relative else np.float64
        rows = context.rows(f"the region's {key}", value, len(chosen), dtype)
        given[key] = rows * extents if relative else rows
    start = given.get("start", np.zeros(extents.shape))
    end = start + given["shape"] if "shape" in given else given.get("end", extents)

    starts, ends = np.zeros_like(shapes), shapes.copy()
    starts[:, chosen], ends[:, chosen] = round_half_away(np.clip([start, end], -_FAR, _FAR))
    return Samples(
        [_cut(n, array, starts[n], ends[n], policy, fill) for n, array in enumerate(arrays)]
    )


def _cut(sample: int, array: Array, start: Array, end: Array, policy: str, fill: float) -> Array:
    first, last = start.clip(0, array.shape), end.clip(0, array.shape)
    inside = (first == start).all() and (last == end).all()
    where = f"the region from {start.tolist()} to {end.tolist()}"
    if (end < start).any():
        raise SampleError(sample, f"{where} ends before it starts")
    part = array[(*map(slice, first, last), ...)]
    if inside or policy == "trim_to_shape":
        return part
    if policy == "error":
        cause = f"{where} leaves an array of shape {array.shape}. Set out_of_bounds_policy"
        raise SampleError(sample, cause)
    if np.prod(end - start, dtype=float) - part.size > _MOST_PADDING:
        raise SampleError(sample, f"{where} needs more than {_MOST_PADDING:,} values of padding")
    padded = np.full(end - start, saturate(np.array(fill), array.dtype))
    if part.size:
        padded[tuple(map(slice, first - start, last - start))] = part
    return padded
