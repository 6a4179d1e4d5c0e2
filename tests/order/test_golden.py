"""Checkpoints as released versions stored them, and the samples and draws that must follow.

Never regenerate these files. A change that fails here would break runs that users have saved.
"""

import json

import pytest
from support import REPOSITORY

import raydali
from raydali import fn, pipeline_def
from raydali.plugin.pytorch import DALIGenericIterator

GOLDEN = REPOSITORY / "tests/golden"
pytestmark = pytest.mark.filterwarnings("error")  # not even "the operators have changed"


@pipeline_def(batch_size=4, num_threads=1)
def recipe(root, **reader):
    files, labels = fn.readers.file(file_root=root, name="Reader", **reader)
    crops = fn.decoders.image_random_crop(files)
    coins = fn.random.coin_flip(shape=4), fn.random.coin_flip(shape=4, name="named")
    return crops, labels, fn.random.uniform(range=(0, 1000), seed=3), *coins


def following(shard):
    """Seven steps, into the next epoch, as one line of text for each sample."""
    for _ in range(7):
        batch = next(iter(shard))
        for i, index in enumerate(batch.info.index):
            crop, *numbers = (output.at(i) for output in batch)
            drawn = [array.astype(int).tolist() for array in numbers]
            yield f"{batch.info.epoch} {index} {batch.info.valid[i]} {crop.shape} {drawn}"


@pytest.mark.parametrize("path", sorted(GOLDEN.glob("v*/*.expected.json")), ids=lambda p: p.name)
def test_a_stored_checkpoint_resumes_the_same_order(dataset, path):
    expected = json.loads(path.read_text())
    state = raydali.load_checkpoint(str(path).replace(".expected", ""))
    pipe = recipe(dataset, **expected["reader"], checkpoint=state)
    assert (
        list(following(pipe._take_over(None, None, raydali.LastBatchPolicy.FILL)))
        == expected["samples"]
    )


def test_the_stored_state_of_a_list_of_pipelines_resumes(dataset):
    pipes = [recipe(dataset, shard_id=n, num_shards=2) for n in range(2)]
    batches = DALIGenericIterator(pipes, list("abcde"), reader_name="Reader")
    state = json.loads((GOLDEN / "v1/pipelines.json").read_text())
    batches.load_state_dict(state)
    assert batches.state_dict() == state
    assert [own["cursor"] for own in state["pipelines"]] == [8, 8]
