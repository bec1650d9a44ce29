"""Concepts through a real OpenAI-compatible server."""

import shutil

import pytest

from ccbm import Project
from ccbm.demo.drawing import write_images
from ccbm.embedding.encoders.weights import Weights
from tests.support.commands import cc_json
from tests.support.local_llm import serve_model

pytestmark = pytest.mark.real


@pytest.fixture
def server(tmp_path):
    model = Weights("HuggingFaceTB/SmolLM2-135M-Instruct").folder(None)
    with serve_model(model, tmp_path / "server.log") as (process, url):
        yield process, ["--llm", model, "--base-url", url]


def test_concepts_from_smollm2_then_again_without_the_server(server, tmp_path):
    process, source = server
    drawn = write_images(tmp_path / "drawn", 3)
    shutil.copytree(drawn / "Alpha", tmp_path / "photos" / "beach ball")
    project = Project.create(tmp_path / "project")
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
