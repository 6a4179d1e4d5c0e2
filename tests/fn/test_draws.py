"""Random operators are pinned, since a resumed run must draw what the first one would have."""

import json
from pathlib import Path

import numpy as np
import pytest

from raydali import Pipeline, fn, types

GOLDEN = Path(__file__).parents[1] / "golden" / "v1" / "draws.json"
BOXES = np.array([[0.1, 0.1, 0.3, 0.3], [0.15, 0.2, 0.9, 0.8]])


def window(**arguments):
    boxes = types.Constant(BOXES)[: fn.random.choice(3)]
    return fn.cat(*fn.random_bbox_crop(boxes, **arguments)[:2])


FREE = {"scaling": [0.3, 1], "aspect_ratio": [0.5, 2]}
PER_SAMPLE = {
    "normal": lambda: fn.random.normal(shape=2),
    "beta": lambda: fn.random.beta(alpha=0.2, beta=3, shape=2),
    "choice": lambda: fn.random.choice(1000),
    "weighted choice": lambda: fn.random.choice([1, 2, 3], p=[0.2, 0.5, 0.3], shape=4),
    "crop": lambda: window(thresholds=[0, 0.3, 0.9], num_attempts=50, **FREE),
    "rare crop": lambda: window(thresholds=0.12, allow_no_crop=False, **FREE),
    "square crop": lambda: window(scaling=[0.3, 1]),
    "fixed crop": lambda: window(crop_shape=[30, 40], input_shape=[200, 100]),
}
PER_BATCH = {
    "permutation": lambda: fn.batch_permutation(no_fixed_points=True),
    "repetitions": lambda: fn.batch_permutation(allow_repetitions=True),
}
GRAPHS = PER_SAMPLE | PER_BATCH


def drawn(name, batch_size=8, steps=1):
    with Pipeline(batch_size, 1, seed=11) as pipe:
        pipe.set_outputs(GRAPHS[name]())
    return np.concatenate([pipe.run()[0].as_array() for _ in range(steps)])


@pytest.mark.parametrize("name", GRAPHS)
def test_the_draws_never_change(name):
    np.testing.assert_allclose(drawn(name), json.loads(GOLDEN.read_text())[name], rtol=1e-6)


@pytest.mark.parametrize("name", PER_SAMPLE)
def test_a_sample_draws_the_same_in_any_batch(name):
    np.testing.assert_array_equal(drawn(name, 1, 24), drawn(name, 24))


def test_a_list_of_inputs_shares_its_draws():
    with Pipeline(8, 1, seed=1) as pipe:
        pipe.set_outputs(*fn.random.normal([fn.zeros(), fn.ones()]), fn.random.normal(0))
    first, second, other = (output.as_array().tolist() for output in pipe.run())
    assert first == second != other
