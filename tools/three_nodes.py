"""A Ray of three nodes on this machine, on loopback, until Ctrl-C: a head, loaders and trainers.

python tools/three_nodes.py [--port 8265]
"""

import argparse
import contextlib
import os
import secrets
import shlex
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import loopback

STORE_BYTES = 300_000_000


def add_node(nodes: Any, role: str, cpus: int, **more: Any) -> Any:
    """Its CPUs are logical: all the nodes share this machine's."""
    # With one folder for all, each node would delete the others' copy of a job's working folder.
    more["runtime_env_dir_name"] = f"runtime_resources_{secrets.token_hex(4)}"
    return nodes.add_node(
        num_cpus=cpus, labels={"role": role}, object_store_memory=STORE_BYTES, **more
    )


@contextlib.contextmanager
def running(port: int, loader_cpus: int = 4, trainer_cpus: int = 4) -> Iterator[Any]:
    """A `ray.cluster_utils.Cluster` that takes jobs at `port`. Call `loopback.apply()` first."""
    import ray.cluster_utils  # only now, as Ray reads its settings when it is imported

    nodes: Any = ray.cluster_utils.Cluster()
    try:
        dashboard = {"dashboard_host": "127.0.0.1", "dashboard_port": port}
        dashboard["dashboard_agent_listen_port"] = 0  # another Ray may hold the usual one
        add_node(nodes, "head", 0, include_dashboard=True, **dashboard)
        add_node(nodes, "loader", loader_cpus)
        add_node(nodes, "trainer", trainer_cpus)
        yield nodes
    finally:
        ray.shutdown()
        nodes.shutdown()


def settings(nodes: Any) -> dict[str, str]:
    """The environment in which `ray job` and `raydali status` find these nodes."""
    return {
        "RAY_ADDRESS": nodes.address,
        "RAY_API_SERVER_ADDRESS": f"http://{nodes.webui_url}",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN_PATH": str(Path.home() / ".ray/auth_token"),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


def main(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError) as error:
        sys.exit(f"Port {port} cannot be used: {error}.\nChoose another, with --port.")
    loopback.apply()
    programs = str(Path(sys.executable).parent)
    os.environ["PATH"] = f"{programs}{os.pathsep}{os.environ['PATH']}"  # for a job's `python`
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), running(port) as nodes:
        print("Three nodes are running, until Ctrl-C. In another shell:\n")
        print(f'  export PATH={shlex.quote(programs)}:"$PATH"')
        for name, value in settings(nodes).items():
            print(f"  export {name}={shlex.quote(value)}")
        print("  ray job submit --no-wait --working-dir examples -- python train.py --roles")
        print("  raydali status --watch", flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8265, help="of the dashboard, which takes jobs")
    main(parser.parse_args().port)
