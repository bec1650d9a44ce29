"""The Dockerfile's own steps, command and health check, run without an engine."""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support.dockerfile import Image
from tests.support.photos import png
from tests.support.server import wait_until

ROOT = Path(__file__).parents[2]


def test_the_slim_dependencies_have_the_package_s_bounds():
    slim = {line for line in (ROOT / "requirements-serve.txt").read_text().splitlines() if not line.startswith("#")}
    assert slim < set(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])


def as_user(owner):
    """Options that make a process that user's. Only root can, and anyone else is a plain user already."""
    user, group = map(int, owner.split(":"))
    return {"user": user, "group": group, "extra_groups": []} if os.geteuid() == 0 else {}


def find_python():
    """A Python that any user may run, which one in root's home is not."""
    probe = "import ensurepip, sys; sys.exit(sys.version_info < (3, 11))"
    for python in filter(None, (os.path.realpath(sys.executable), shutil.which("python3", path=os.defpath))):
        try:
            subprocess.run([python, "-c", probe], check=True, **as_user("65534:65534"))
        except (PermissionError, subprocess.CalledProcessError):
            continue
        return python
    pytest.skip("needs a Python 3.11 with venv that a plain user may run")


@pytest.fixture
def image():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own folders are closed to other users.
        Path(folder).chmod(0o755)
        yield Image(ROOT, Path(folder, "image"), find_python())


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the image is Linux")
def test_it_serves_as_a_plain_user_without_torch_and_knows_its_health(image, trained):
    shutil.copytree(trained.path, image.root / "model").chmod(0o755)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    serve, check = (
        [re.sub(rf"\b{image.settings['EXPOSE']}\b", port, word) for word in image.command(name)]
        for name in ("ENTRYPOINT", "HEALTHCHECK")
    )
    serve[serve.index("0.0.0.0")] = "127.0.0.1"
    options = {"cwd": image.folder, "env": image.environment | {"CCBM_API_KEY": "sesame"}}
    options |= as_user(image.settings["USER"])

    def status(*command):
        return subprocess.run(command, capture_output=True, **options).returncode

    assert (status("python", "-c", "import ccbm"), status("python", "-c", "import torch")) == (0, 1)
    with subprocess.Popen(serve, **options) as server:
        try:
            wait_until(lambda: server.poll() is not None or status(*check) == 0)
            assert psutil.Process(server.pid).uids().effective != 0
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
                reply = client.post("/predict", content=png("plum"), headers={"X-API-Key": "sesame"})
                assert (reply.json()[0]["label"], reply.headers["X-Model-Task"]) == ("plum", "3")
                assert [client.get(route).status_code for route in ("/", "/docs", "/model")] == [200, 200, 401]
            server.terminate()  # As `docker stop` does.
            assert server.wait(60) == 0
        finally:
            server.kill()
    assert status(*check) == 1  # The one status that means unhealthy.
