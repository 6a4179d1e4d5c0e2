"""Keeps Ray off the network, for the tests, the benchmarks and the make targets.

Call `apply()` before Ray is imported, or run `python tools/loopback.py COMMAND [ARG...]`.
"""

import atexit
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def apply() -> None:
    """Changes the environment of this process, and so of all that it starts."""
    # Even with usage statistics off, Ray's head asks the clouds' metadata addresses where it is
    # running, unless it finds this file in the home folder. So it gets a home of its own.
    home = Path(tempfile.mkdtemp(prefix="raydali-", dir="/tmp"))  # short, as sockets go in it
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    os.environ.pop("RAY_ADDRESS", None)
    os.environ.update(
        HOME=str(home),
        RAY_TMPDIR=str(home),  # so that a Ray which the user has running is not found and joined
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # on Linux too: the node's address is 127.0.0.1
        AWS_EC2_METADATA_DISABLED="true",
    )
    if sys.platform == "linux":
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"


if __name__ == "__main__":
    apply()
    sys.exit(subprocess.call(sys.argv[1:]))
