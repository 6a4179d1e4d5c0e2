"""Fixtures for tests against a real S3 server."""

import shutil

import local_s3
import pytest


@pytest.fixture(scope="session")
def s3_server():
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is not installed: `weed` is not on the PATH")
    with local_s3.server() as port:
        yield port


@pytest.fixture
def s3(s3_server):
    """An empty `local_s3.Bucket`."""
    with local_s3.bucket(s3_server) as bucket:
        yield bucket
