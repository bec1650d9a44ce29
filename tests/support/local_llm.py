"""A real OpenAI-compatible server on 127.0.0.1: `transformers serve`."""

import http.client
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from ccbm.embedding.encoders.weights import Weights


def is_up(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


@contextmanager
def serve_model(model, log):
    """Serve the model in a folder, whose path is also its name. Yields the process and its base URL."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    program = Path(sys.executable).with_name("transformers")
    command = [program, "serve", model, "--host", "127.0.0.1", "--port", str(port), "--dtype", "float32"]
    environment = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    with log.open("w") as output, subprocess.Popen(command, env=environment, stdout=output, stderr=output) as process:
        try:
            deadline = time.monotonic() + 240
            while not is_up(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    pytest.fail(f"The server did not start:\n{log.read_text()}")
                time.sleep(0.5)
            yield process, f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def link_smolvlm_without_tiles(folder):
    """Make `folder` a copy of SmolVLM, in links, whose processor takes each image whole.

    By default it splits an image into as many as 17 tiles and encodes each, which takes minutes on a CPU.
    """
    folder.mkdir()
    for file in Weights("HuggingFaceTB/SmolVLM-256M-Instruct").folder(None).iterdir():
        if file.name == "preprocessor_config.json":
            (folder / file.name).write_text(json.dumps(json.loads(file.read_text()) | {"do_image_splitting": False}))
        else:
            (folder / file.name).symlink_to(file)
    return folder
