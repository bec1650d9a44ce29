"""The ways in which flags and values may be spelled."""

import shlex

import pytest

from tests.support.commands import cc, parse

COMMON = {"project": "shop", "as_json": True, "quiet": True}


@pytest.mark.parametrize(
    "line",
    [
        "--project shop --json --quiet cbm eval",
        "cbm --project shop --json --quiet eval",
        "cbm eval --project shop --json --quiet",
        "--json cbm --project=shop eval --quiet",
        "--project other --json cbm --quiet eval --json --project shop",
    ],
)
def test_the_common_flags_stand_anywhere(line):
    parsed = parse(line)
    assert (parsed.command, parsed.values) == ("cbm eval", COMMON)


def test_one_call_s_flags_do_not_reach_the_next():
    assert parse("--project shop --json --quiet status").values == COMMON
    assert parse("status").values == {}


@pytest.mark.parametrize(
    ("line", "values"),
    [
        ("bench d --seeds 1 2 --strategies a b", {"data": "d", "seeds": [1, 2], "strategies": ["a", "b"]}),
        ("bench d --seeds -1 2 -3 --jobs 2", {"data": "d", "seeds": [-1, 2, -3], "jobs": 2}),
        ("bench d --seeds 1 2 --seeds 3", {"data": "d", "seeds": [3]}),
        ("bench --seeds=1 2", {"data": "2", "seeds": [1]}),
        ("bench --seeds 1 2 -- -d", {"data": "-d", "seeds": [1, 2]}),
        ("bench --tasks 5 d", {"data": "d", "tasks": 5}),
        ("cbm sankey A --tasks 1 3 5 -oa.svg", {"class_name": "A", "tasks": [1, 3, 5], "output": "a.svg"}),
        ("cbm export -o=a.onnx", {"output": "a.onnx"}),
        ("cbm export -o a.onnx --output=b=c.onnx", {"output": "b=c.onnx"}),
        ("cbm export '-oa b.onnx'", {"output": "a b.onnx"}),
        ("cbm diff -1 2", {"first": -1, "second": 2}),
        ("concepts ban '- a dash' --class=-x", {"concept": "- a dash", "class_name": "-x"}),
        ("concepts build --timeout -.5 --domain=", {"timeout": -0.5, "domain": ""}),
        ("classes retire -- --json -h", {"names": ["--json", "-h"]}),
        ("predict m - b --set a=1 --set=b=2", {"model": "m", "paths": ["-", "b"], "overrides": ["a=1", "b=2"]}),
        ("--project cbm status", {"project": "cbm"}),
    ],
)
def test_a_spelling_gives_its_values(line, values):
    assert parse(line).values == values


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "Missing command"),
        ("cbm --json", "Missing command"),
        ("status --project --json", "--project needs a value"),
        ("bench d --seeds --jobs 2", "--seeds needs a value"),
        ("bench d --seeds 1 two", "valid integer"),
        ("bench --seeds 1 2", "Missing argument 'DATA'"),
        ("status --proj shop", "No such option: --proj"),
        ("--proj shop status", "No such option: --proj"),
        ("status --json=yes", "does not take a value"),
        ("status extra", "extra"),
        ("cbm export", "--output"),
        ("cbm export -o a.onnx --precision fp8", "'fp32', 'fp16', 'int8'"),
        ("'[bold]x[/red]:smile:'", "'[bold]x[/red]:smile:'"),
    ],
)
def test_a_wrong_spelling_exits_2_and_points_to_the_help(line, message):
    result = cc(*shlex.split(line))
    assert (result.status, result.out) == (2, "")
    assert message in result.err
    assert "--help" in result.err
