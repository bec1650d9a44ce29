"""Concepts through a real OpenAI-compatible server."""

import http.client
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from ccbm import Project
from ccbm.demo.drawing import write_images
from ccbm.embedding.encoders.weights import Weights
from tests.support.commands import cc_json

pytestmark = pytest.mark.real


def is_up(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


@pytest.fixture
def server(tmp_path):
    model = str(Weights("HuggingFaceTB/SmolLM2-135M-Instruct").folder(None))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    program = Path(sys.executable).with_name("transformers")
    command = [program, "serve", model, "--host", "127.0.0.1", "--port", str(port), "--dtype", "float32"]
    environment = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    log = tmp_path / "server.log"
    with log.open("w") as output, subprocess.Popen(command, env=environment, stdout=output, stderr=output) as process:
        try:
            deadline = time.monotonic() + 240
            while not is_up(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    pytest.fail(f"The server did not start:\n{log.read_text()}")
                time.sleep(0.5)
            yield process, ["--llm", model, "--base-url", f"http://127.0.0.1:{port}/v1"]
        finally:
            process.kill()


def test_concepts_from_smollm2_then_again_without_the_server(server, tmp_path):
    process, source = server
    drawn = write_images(tmp_path / "drawn", 3)
    shutil.copytree(drawn / "Alpha", tmp_path / "photos" / "beach ball")
    project = Project.create(tmp_path / "project")
    settings = project.path / "ccbm.toml"  # Topping up would embed much of the vocabulary, which other tests cover.
    settings.write_text(settings.read_text().replace("min_per_class = 5", "min_per_class = 1"))
    project.add_task(tmp_path / "photos")
    command = ["concepts", "build", "--task", 1, *source, "--prompts", "features", "--project", project.path]

    (built,) = cc_json(*command)
    bank = project.concepts(1)
    assert built["source"] == "llm"
    assert len(bank.replies) == 2
    assert {owner for concept in bank.concepts if concept.source == "llm" for owner in concept.owners} == {
        "beach ball",
    }
    assert any(concept.source == "llm" for concept in bank.kept)
    assert all(concept.reason for concept in bank.dropped)

    process.kill()
    process.wait()
    cc_json(*command)
    assert project.concepts(1) == bank
