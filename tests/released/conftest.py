import pytest


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """The releases name models on the hub. Each has a stand-in here, and none may be fetched."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.fixture
def default_chat(chat, monkeypatch):
    """The tests' chat server, as the one that a language model without an address asks."""
    monkeypatch.setenv("OPENAI_BASE_URL", chat.url)
    return chat
