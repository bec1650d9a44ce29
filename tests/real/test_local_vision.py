"""Photos through a real OpenAI-compatible server. SmolVLM is served with its splitting of images into tiles off."""

import pytest

from ccbm import LanguageModel
from ccbm.conceptbank.answers.vision import answer_questions
from ccbm.conceptbank.sources.llm import read_replies, request_replies
from ccbm.demo.drawing import write_images
from ccbm.workflow.photos import sample_photos
from tests.support.local_llm import link_smolvlm_without_tiles, serve_model

pytestmark = [pytest.mark.real, pytest.mark.slow]


def test_smolvlm_proposes_and_answers_from_photos_then_again_without_the_server(project, tmp_path):
    project.add_task(write_images(tmp_path / "drawn", 1))
    photos = sample_photos(project._history(), ["Epsilon", "Gamma"])  # A red square and a green triangle.
    questions = [(name, colour) for name in photos for colour in ("a red shape", "a green shape")]
    model, folder = link_smolvlm_without_tiles(tmp_path / "smolvlm"), tmp_path / "replies"

    def ask(llm):
        replies = request_replies(llm, ["Epsilon"], folder, photos=photos, look_alikes={"Epsilon": ["Gamma"]})
        return replies, answer_questions(llm, questions, photos, folder)

    with serve_model(model, tmp_path / "server.log") as (_, url):
        llm = LanguageModel(str(model), base_url=url, prompts=("features",), concurrency=1, show_photos=True)
        replies, answers = ask(llm)
    assert [reply.prompt for reply in replies] == ["photos"]
    assert read_replies(replies)[0].own["Epsilon"]
    # The names say nothing, so only a model that got the pixels can answer like this.
    assert answers == [
        ("Epsilon", "a red shape", True),
        ("Epsilon", "a green shape", False),
        ("Gamma", "a red shape", False),
        ("Gamma", "a green shape", True),
    ]
    assert ask(llm) == (replies, answers)
