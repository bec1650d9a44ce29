import pytest

from ccbm.conceptbank.sources.reply_text import concepts_in_sentences, phrases_in_reply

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
