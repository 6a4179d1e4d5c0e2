"""Checkpoints on a real S3 server."""

import json
import traceback

import pytest
from local_s3 import SECRET
from support import REPOSITORY

import raydali
from raydali._storage import Location, read_start, retries

STATE = json.loads((REPOSITORY / "tests/golden/v1/pipelines.json").read_text())


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(retries, "PAUSES_S", (0.001,) * 4)


def test_a_checkpoint_on_s3_is_replaced_whole_and_read_through_short_answers(s3, s3_server):
    url = s3.url("run/data.json")
    direct = f"{url.rpartition(':')[0]}:{s3_server}"  # the proxy takes no writes
    with pytest.raises(FileNotFoundError):
        raydali.load_checkpoint(url)
    raydali.save_checkpoint(STATE["pipelines"][0], direct)
    raydali.save_checkpoint(STATE, direct)
    s3.proxy.inject("short", "short", None, "short")
    assert raydali.load_checkpoint(url) == STATE
    assert raydali.load_checkpoint(f"{s3.root}/run/data.json", filesystem=s3.filesystem) == STATE
    assert not s3.proxy.faults
    assert read_start(url, 4) == b'{"ve'


def test_a_failure_keeps_its_type_and_loses_its_credentials(s3, monkeypatch):
    def refuse(*_):
        raise PermissionError(f"{SECRET} may not")

    monkeypatch.setattr(Location, "read_once", refuse)
    with pytest.raises(PermissionError, match="may not") as error:
        raydali.load_checkpoint(s3.url("data.json"))
    assert SECRET not in "".join(traceback.format_exception(error.value))
