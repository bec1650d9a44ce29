"""A Dask scheduler and two workers, each a process of its own on 127.0.0.1."""

import json
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

from tests.support.server import wait_until

LOCAL = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def dask_cluster(folder):
    from distributed import Client

    with ExitStack() as stack:

        def start(program, *arguments):
            log = stack.enter_context((folder / "dask.log").open("a"))
            command = [sys.executable, "-m", f"distributed.cli.dask_{program}", *arguments, *LOCAL]
            process = stack.enter_context(subprocess.Popen(command, cwd=folder, stdout=log, stderr=log))
            stack.callback(process.kill)
            return process

        note = folder / "scheduler.json"
        start("scheduler", "--port", "0", "--scheduler-file", note)
        wait_until(lambda: note.exists() and note.read_text().rstrip().endswith("}"))
        address = json.loads(note.read_text())["address"]
        assert address.startswith("tcp://127.0.0.1:")
        workers = [start("worker", address, "--no-nanny", "--nthreads", "1") for _ in range(2)]
        client = stack.enter_context(Client(address, set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        yield SimpleNamespace(address=address, workers=workers, client=client)
