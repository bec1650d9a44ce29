import pytest

from ccbm import LanguageModel
from ccbm.conceptbank.sources.llm import read_replies, request_replies
from ccbm.conceptbank.sources.reply_text import concepts_in_sentences, phrases_in_reply
from tests.support.chat import completion

TAGS = [
    ("<think>", "</think>"),
    ("<Thinking>", "</Thinking>"),
    ("<thought>", "</thought>"),
    ("<reasoning>", "</reasoning>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|begin_of_thought|>", "<|end_of_thought|><|begin_of_solution|>"),
    ("<|channel>thought\n", "<channel|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ("<think>", "</think>\n<answer>"),
]


@pytest.mark.parametrize(("opening", "closing"), TAGS)
def test_thoughts_are_left_out_with_both_tags_or_with_either(opening, closing):
    for start in (opening, ""):
        assert phrases_in_reply(f"{start}- sour\n{closing}- yellow peel") == ["yellow peel"]
        assert concepts_in_sentences(f"{start}It is sour. {closing}It is yellow.", "lemon") == ["yellow"]
    assert phrases_in_reply(f"{opening}\n- sour\n- juicy") == []


def test_several_thoughts_are_all_left_out():
    assert phrases_in_reply("- sour</think>- juicy</think>\n- oval\n<think>- tart</think>\n- waxy") == ["oval", "waxy"]


@pytest.mark.parametrize(
    "text",
    [
        "Okay, so the user wants features. Ideas:\n- sour taste\n- juicy\n- ye",
        "Thinking Process:\n\n1. **Analyze the Request:**\n  * sour taste\n  * juicy\n  * ye",
        "- sour taste\n- juicy\nWait, those cannot be seen.\n- ye",
    ],
)
def test_a_thought_that_is_cut_before_its_tag_gives_nothing(text):
    assert phrases_in_reply(text, truncated=True) == concepts_in_sentences(text, "lemon", truncated=True) == []


@pytest.mark.parametrize(
    ("start", "phrases"),
    [
        ("", ["oval"]),
        ("Sure! Here are the features:\n\n", ["oval"]),
        ("Let me see.</think>Lemons are citrus. They show:\n", ["oval"]),
        ("Lemons are citrus. Candidates:\n", []),
    ],
)
def test_a_cut_list_counts_if_the_answer_opens_with_it(start, phrases):
    assert phrases_in_reply(f"{start}- oval\n- wax", truncated=True) == phrases


@pytest.mark.parametrize("piece", ["[", '{"a":', "<think>", "</think>", "a", " ", ", a", "*", ":"])
def test_nested_and_huge_replies_give_few_phrases(piece):
    for truncated in (False, True):
        assert len(phrases_in_reply(piece * 22_000, truncated)) <= 15
        assert len(concepts_in_sentences(piece * 22_000, "lemon", truncated)) <= 30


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
