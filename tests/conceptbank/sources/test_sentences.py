import pytest

from ccbm import LanguageModel
from ccbm.conceptbank.sources.llm import read_replies, request_replies
from ccbm.conceptbank.sources.reply_text import concepts_in_sentences
from tests.support.chat import completion


@pytest.mark.parametrize(
    ("name", "text", "concepts"),
    [
        ("lemon", "The lemon has a waxy peel with small pores.", ["waxy peel", "small pores"]),
        ("lemon", "Lemons are typically oval, and their ends are pointed!", ["oval", "ends are pointed"]),
        ("cherry", "Here are five:\n1. **Colour**: Cherries are red and glossy.", ["red and glossy"]),
        ("fox", "The tail of a fox is bushy; a fox's ears are black.", ["tail is bushy", "ears are black"]),
        ("maple_tree", "A maple tree features broad, lobed leaves.", ["broad, lobed leaves"]),
        ("bus", "Buses are long. It is taller than most buses. It has wide windows.", ["long", "wide windows"]),
        ("C++ (book)", "<think>Hm. Yes.</think>It is thick.", ["thick"]),
        ("lemon", "I'm sorry, I cannot help. Ask another.", []),
        ("lemon", "", []),
    ],
)
def test_concepts_are_clauses_without_the_class(name, text, concepts):
    assert concepts_in_sentences(text, name) == concepts


def test_half_a_sentence_is_left_out():
    assert concepts_in_sentences("It is yellow. It has a thi", "lemon", truncated=True) == ["yellow"]


@pytest.mark.parametrize(
    ("prompt", "requests", "question"),
    [
        ("sentences", 5, "describe the surroundings of red rose"),
        ("food-sentences", 4, "describe the texture of a food named red rose"),
        ("flower-sentences", 5, "describe the pattern of a flower named red rose"),
        ("car-sentences", 5, "describe the structure of a car named red rose"),
    ],
)
def test_each_aspect_of_table_5_is_one_request(chat, tmp_path, prompt, requests, question):
    chat.answer = lambda request: completion("The red rose has layered petals, which are soft.")
    replies = request_replies(LanguageModel("m", base_url=chat.url, prompts=(prompt,)), ["red_rose"], tmp_path)
    questions = {request["messages"][-1]["content"] for request in chat.requests}
    assert len(questions) == requests
    assert f"using 5 sentences to {question}" in questions
    assert set(read_replies(replies)[0].own["red_rose"]) == {"layered petals", "soft"}
