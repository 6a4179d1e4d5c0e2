import re

import pytest

from raydali.cli import main


def test_bench_shows_progress_and_prints_a_rate(dataset, capsys):
    assert main(["bench", str(dataset), "--seconds", "0.1", "--batch-size", "8"]) == 0
    output, progress = capsys.readouterr()
    assert re.fullmatch(r"(?s)23 images: .*\n[1-9][\d,]* images/s\n", output)
    assert "100%|" in progress


@pytest.mark.parametrize("folder", ["missing", ""])
def test_bench_explains_a_missing_or_empty_folder_in_two_lines(tmp_path, capsys, folder):
    assert main(["bench", str(tmp_path / folder), "--loaders", "2"]) == 1
    cause, _remedy = capsys.readouterr().err.splitlines()
    assert cause.startswith(f"DatasetError: The folder {tmp_path / folder} ")


def test_bench_names_a_bad_image(tmp_path, capsys):
    (tmp_path / "bad.jpg").write_bytes(b"")
    assert main(["bench", str(tmp_path)]) == 1
    assert f"CorruptSampleError: {tmp_path}/bad.jpg" in capsys.readouterr().err
