import json

import numpy as np
import pytest
from support import REPOSITORY, take, training

import raydali
from raydali import fn
from raydali.cli import main


def shown(state, tmp_path, capsys, *options):
    raydali.save_checkpoint(state, tmp_path / "state.json")
    assert main(["checkpoint", "show", str(tmp_path / "state.json"), *options]) == 0
    return capsys.readouterr().out


def test_show_says_where_training_stands(dataset, tmp_path, capsys):
    shard = training(dataset).shard()
    take(shard, 6)
    assert shown(shard.state_dict(), tmp_path, capsys).startswith("At the start of epoch 1, ")
    take(shard, 2)
    assert shown(shard.state_dict(), tmp_path, capsys, "--global-batch-size", "4") == (
        "In epoch 1, after 8 samples (34%), with 15 to go.\n"
        "That is 2 of 6 steps of 4.\n"
        "The dataset has 23 samples. The seed is 7.\n"
        "It resumes on any number of ranks and loaders, at any batch size.\n"
    )


def test_show_says_what_a_checkpoint_is_tied_to(dataset, tmp_path, capsys):
    pinned = [json.loads(training(dataset, shard_id=n, num_shards=2).checkpoint()) for n in (0, 1)]
    output = shown({"version": 1, "pipelines": pinned}, tmp_path, capsys)
    assert output.index("Pipeline 1:") < output.index("only shard_id=1 of num_shards=2")

    class Counter:
        def __iter__(self):
            return self

        def __next__(self):
            return np.zeros((2, 1))

        def state_dict(self):
            return {"file": "\x1b[2J.jpg"}

        def load_state_dict(self, state):
            pass

    with raydali.Pipeline(2, seed=0) as pipe:
        pipe.set_outputs(fn.external_source(Counter()))
    pipe.run()
    output = shown(json.loads(pipe.checkpoint()), tmp_path, capsys)
    assert "resumes only on 1 rank, in steps of 2" in output
    assert '{"file": "\\u001b[2J.jpg"}' in output


def test_show_reads_a_checkpoint_of_the_first_version(capsys):
    assert main(["checkpoint", "show", str(REPOSITORY / "tests/golden/v1/shuffled.json")]) == 0
    assert capsys.readouterr().out.startswith("In epoch ")


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"PK\3\4 a model", "raydali.save_checkpoint"), (b"{}", "no 'version'"), (None, "state.pt")],
)
def test_show_explains_a_file_that_is_no_checkpoint(tmp_path, capsys, data, cause):
    if data:
        (tmp_path / "state.pt").write_bytes(data)
    assert main(["checkpoint", "show", str(tmp_path / "state.pt")]) == 1
    assert cause in capsys.readouterr().err
