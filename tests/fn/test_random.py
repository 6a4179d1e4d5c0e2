import numpy as np
import pytest
from support import encode, picture, run, write_files

from raydali import Pipeline, fn
from raydali.errors import PipelineError


def draws(graph, seed=1):
    with Pipeline(16, 1, seed=seed) as pipe:
        pipe.set_outputs(*graph())
    return [output.as_array().tolist() for output in pipe.run()]


def test_two_operators_draw_differently_unless_their_seeds_are_equal():
    a, b, c, d = draws(lambda: [fn.random.uniform(seed=seed) for seed in (None, None, 5, 5)])
    assert a != b != c == d


def test_an_operators_seed_replaces_the_pipelines():
    def graph():
        return fn.random.uniform(), fn.random.uniform(seed=5)

    (a, b), (c, d) = draws(graph, seed=1), draws(graph, seed=2)
    assert a != c
    assert b == d


def test_a_named_operator_keeps_its_draws_among_others_of_its_type():
    (alone,) = draws(lambda: [fn.random.uniform(name="angle")])
    assert draws(lambda: [fn.random.uniform(), fn.random.uniform(name="angle")])[1] == alone


def test_two_random_operators_cannot_share_a_name():
    with pytest.raises(PipelineError, match="not the first random operator named 'a'"):
        draws(lambda: [fn.random.uniform(name="a"), fn.random.uniform(name="a")])


def test_adding_a_flip_does_not_change_the_crops(tmp_path):
    def with_flip(files):
        coin = fn.random.coin_flip()
        return fn.decoders.image_random_crop(files), coin

    paths = write_files(tmp_path, [encode(picture(50, 60))])
    (plain,), (crops, _) = run(fn.decoders.image_random_crop, paths, 8), run(with_flip, paths, 8)
    assert all(map(np.array_equal, plain, crops))
    assert len({crop.shape for crop in crops}) > 4  # the padding of one file is augmented afresh


def test_a_coin_is_not_tied_to_a_crop_with_the_same_seed(tmp_path):
    def graph(files):
        return fn.decoders.image_random_crop(files, seed=3), fn.random.coin_flip(seed=3)

    rows = np.indices((60, 60, 3), np.uint8)[0]
    crops, coins = run(graph, write_files(tmp_path, [encode(rows, "BMP")]), 1000)
    assert abs(np.corrcoef([crop[0, 0, 0] for crop in crops], coins)[0, 1]) < 0.1


def test_a_range_excludes_its_end_after_rounding_too():
    (values,) = draws(lambda: [fn.random.uniform(range=[2**24, 2**24 + 2], shape=50)])
    assert np.max(values) == 2**24
