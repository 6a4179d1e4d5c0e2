import re

import pytest
from support import encode, picture, write_files

from raydali.cli import main


def test_the_recipes_own_arguments_are_refused(dataset, capsys):
    assert main(["bench", str(dataset), "random_shuffle=False"]) == 1
    assert "sets random_shuffle itself" in capsys.readouterr().err


def test_bench_shows_progress_and_prints_a_rate(dataset, capsys):
    assert main(["bench", str(dataset), "--seconds", "0.1", "--batch-size", "8"]) == 0
    output, progress = capsys.readouterr()
    assert re.match(r"(?s)23 images: .* batches of 8.\n[1-9][\d,]* images/s\n", output)
    assert "100%|" in progress


@pytest.mark.parametrize("folder", ["missing", ""])
def test_bench_explains_a_missing_or_empty_folder_in_two_lines(tmp_path, capsys, folder):
    assert main(["bench", str(tmp_path / folder), "--loaders", "2"]) == 1
    cause, _remedy = capsys.readouterr().err.splitlines()
    assert cause.startswith("DatasetError: ")
    assert f" {tmp_path / folder} " in cause


def test_bench_names_a_bad_image(tmp_path, capsys):
    (tmp_path / "bad.jpg").write_bytes(b"")
    assert main(["bench", str(tmp_path)]) == 1
    assert f"CorruptSampleError: {tmp_path}/bad.jpg" in capsys.readouterr().err


SCRIPT = """
import numpy as np
from raydali import fn, pipeline_def, types

def slow(value):
    sum(range(300_000))
    return value

@pipeline_def(batch_size=4, num_threads=1)
def recipe(root, python=False):
    files, labels = fn.readers.file(file_root=root)
    images = fn.decoders.image(files)
    images = fn.resize(images, size=(8, 8), interp_type=types.INTERP_NN, antialias=False)
    images = fn.crop_mirror_normalize(images, mean=128, std=64)
    return images, fn.python_function(labels, function=slow) if python else labels

@pipeline_def(batch_size=2)
def iterating():
    batches = (slow(np.zeros((2, 4, 4, 3), np.uint8)) for _ in range(10**9))
    return fn.flip(fn.external_source(batches, layout="HWC"))
"""


def stages_of(tmp_path, capsys, name, *arguments):
    (tmp_path / "train.py").write_text(SCRIPT)
    assert main(["bench", f"{tmp_path}/train.py:{name}", *arguments, "--seconds", "0.2"]) == 0
    output = capsys.readouterr().out
    rows = re.findall(r"(?m)^ *[\d,]+ +(\d+)%  (fn\S+) \(train.py, line \d+\)$", output)
    return {name: int(share) for share, name in rows}, output


def test_bench_tells_decoding_from_the_stages_that_it_is_fused_with(tmp_path, capsys):
    write_files(tmp_path, [encode(picture(1200, 1200, noise=60), quality=95)])
    shares, output = stages_of(tmp_path, capsys, "recipe", f"root={tmp_path}")
    names = ["readers.file", "decoders.image", "resize", "crop_mirror_normalize"]
    assert list(shares) == [f"fn.{name}" for name in names]
    assert sum(shares.values()) == pytest.approx(100, abs=2)
    assert "The bottleneck is fn.decoders.image" in output


def test_bench_names_slow_python_as_the_bottleneck(tmp_path, dataset, capsys):
    _, output = stages_of(tmp_path, capsys, "recipe", f"root={dataset}", "python=True")
    assert "The bottleneck is fn.python_function" in output
    _, output = stages_of(tmp_path, capsys, "iterating")
    assert "The bottleneck is fn.external_source" in output
