import base64
import pickle

import pytest

from ccbm import CcbmError, LanguageModel
from ccbm.conceptbank.sources.llm import read_replies, request_replies
from tests.support.chat import failure, parts_of, photos_in

PHOTOS = {"lemon": [b"first lemon", b"second lemon"], "lime": [b"first lime", b"second lime"]}
LOOK_ALIKES = {"lemon": ["lime", "Yellow_Plum"]}


@pytest.fixture
def ask(chat, tmp_path):
    def call(classes=("lemon",), photos=PHOTOS, **options):
        options = {"prompts": ("features",), "show_photos": True, **options}
        llm = LanguageModel("m", base_url=chat.url, concurrency=1, **options)
        return request_replies(llm, list(classes), tmp_path, photos=photos, look_alikes=LOOK_ALIKES)

    return call


def test_without_the_flag_no_photo_is_sent_and_released_replies_keep_their_names(chat, ask, tmp_path):
    ask(show_photos=False)
    assert all(isinstance(message["content"], str) for request in chat.requests for message in request["messages"])
    assert sorted(path.stem for path in tmp_path.iterdir()) == [
        "1ba9411561e5ed81c055b87abb4205b1",
        "d859a58ed296cfd371084d6180482b46",
    ]


def test_a_model_pickled_before_the_option_shows_no_photos():
    llm = LanguageModel("m")
    del vars(llm)["show_photos"]
    assert pickle.loads(pickle.dumps(llm)).show_photos is False


def test_a_class_is_shown_beside_one_photo_of_each_look_alike(chat, ask):
    replies = ask(domain="groceries")
    (request,) = chat.requests
    assert photos_in(request) == [b"first lemon", b"second lemon", b"first lime"]
    opening, caption, question = parts_of(request, "text")
    assert "groceries" in opening
    assert '"lime"' in caption
    assert 'of "lemon" that best tell it from "lime" and "Yellow Plum"' in question
    assert read_replies(replies)[0].own == {"lemon": ["round shape", "shiny skin"]}


def test_photos_replace_only_the_guesses_at_looks(ask):
    assert [reply.prompt for reply in ask(prompts=("features", "context"))] == ["photos", "context", "context"]
    assert [reply.prompt for reply in ask(visual_only=False)] == ["photos", "features", "features"]


def test_a_class_without_photos_gets_the_text_prompts(chat, ask):
    assert ask(["plum"]) == ask(["plum"], show_photos=False)
    assert [photos_in(request) for request in chat.requests] == [[], []]


def test_replies_are_stored_without_the_photos_and_asked_again_for_other_photos(chat, ask, tmp_path):
    assert ask() == ask()
    (stored,) = tmp_path.iterdir()
    assert len(chat.requests) == 1
    assert not any(form in stored.read_bytes() for form in (b"first lemon", base64.b64encode(b"first lemon")))
    ask(photos=PHOTOS | {"lemon": [b"third lemon"]})
    assert len(chat.requests) == 2


@pytest.mark.parametrize(
    "fault",
    [
        failure(400, "content must be a string"),
        failure(404, "No endpoints found that support image input"),
        failure(500, "image input is not supported"),
        (413, b"<html>Too large</html>"),
    ],
)
def test_a_server_that_refuses_photos_is_asked_once(chat, ask, tmp_path, fault):
    chat.answer = lambda request: fault
    with pytest.raises(CcbmError, match="'m' is a vision model and that its server takes 3 at a time, or leave out"):
        ask(["lemon", "lime"])
    assert len(chat.requests) == 1
    assert not list(tmp_path.iterdir())


def test_other_faults_are_not_blamed_on_the_photos(chat, ask, monkeypatch):
    monkeypatch.setattr("ccbm.conceptbank.sources.chat._FIRST_WAIT", 0)
    chat.script = [failure(429, "too many images a minute"), failure(503), failure(404, "no such model")]
    with pytest.raises(CcbmError, match="Check the model's name"):
        ask()
    assert len(chat.requests) == 3
