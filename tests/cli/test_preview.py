import re

import pytest
from PIL import Image
from support import encode, picture, take, training

import raydali
from raydali.cli import main

SCRIPT = """
import argparse
from support import training

argparse.ArgumentParser().parse_args()
print("a script's own output")
ready, number = training("."), 3
plain = lambda: ready
if __name__ == "__main__":
    raise SystemExit("training began")
"""


@pytest.fixture(autouse=True)
def _script(tmp_path, monkeypatch):
    (tmp_path / "train.py").write_text(SCRIPT)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)  # so that the path is restored


def test_preview_lists_the_files_of_the_batch_before_a_checkpoint(dataset, capsys):
    shard = training(dataset, batch_size=6).shard()
    last = take(shard, 7)[-1]
    raydali.save_checkpoint(shard.state_dict(), "state.json")
    options = ["--checkpoint", "state.json", "--step", "-1", "--global-batch-size", "6"]
    assert main(["preview", "train.py:training", f"root={dataset}", *options, "-o", "a.png"]) == 0

    first, *rows, _ = capsys.readouterr().out.splitlines()
    assert first == "A batch of 6 samples in epoch 1:"
    paths = sorted(dataset.glob("*/*"))
    assert [row.split() for row in rows] == [[str(i), str(paths[i])] for _, i, *_ in last]
    assert Image.open("a.png").width > 4 * 16


@pytest.mark.parametrize("name", ["a.png", "a.JPG"])
def test_an_earlier_preview_is_replaced(dataset, name):
    for limit in ("2", "1"):
        assert (
            main(["preview", "train.py:training", f"root={dataset}", "-o", name, "--limit", limit])
            == 0
        )
    with Image.open(name) as one_sample:
        assert one_sample.width < one_sample.height


def test_a_files_name_cannot_steer_the_terminal(tmp_path, capsys):
    (tmp_path / "\x1b[2J\n猫.jpg").write_bytes(encode(picture(9, 9)))
    assert main(["preview", "train.py:ready"]) == 0
    assert "/\\x1b[2J\\n猫.jpg\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["other.py:training"], "names no script"),
        (["train.py"], "train.py:training, train.py:ready"),
        (["train.py:trianing"], "nothing named 'trianing'"),
        (["train.py:training"], r"Add root=\.\.\. after its name"),
        (["train.py:number"], "gives 3, which is no raydali Pipeline"),
        (["train.py:ready", "size=3"], "takes no arguments"),
        (["train.py:ready", "--step", "-1"], "before the start of training"),
        (["train.py:ready", "-o", "missing/a.png"], "missing/a.png cannot be written"),
        (["train.py:ready", "-o", "0.jpg"], "0.jpg exists, and is no preview"),
        (["train.py:ready", "-o", "train.py"], "no picture's name"),
        (["train.py:ready", "--checkpoint", "gone.json"], "gone.json: No such file"),
        (["train.py:plain", "size=3"], "plain cannot be called: .*'size'"),
    ],
)
def test_a_mistake_is_explained(tmp_path, capsys, arguments, message):
    (tmp_path / "0.jpg").write_bytes(encode(picture(9, 9)))
    assert main(["preview", *arguments]) == 1
    assert re.search(message, capsys.readouterr().err)
