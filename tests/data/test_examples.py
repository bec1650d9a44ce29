from pathlib import Path

import pytest

from ccbm.data.examples import Example, cut_into_tasks, split_validation


@pytest.mark.parametrize(("count", "held_out"), [(1, 0), (2, 0), (3, 1), (16, 3), (500, 50)])
def test_validation_share(count, held_out):
    examples = [Example("a", f"{index:04}", Path(f"{index}")) for index in range(count)]
    assert [len(part) for part in split_validation(examples)] == [count - held_out, held_out]


def test_copies_stay_on_one_side_of_the_split():
    examples = [Example("a", f"{index % 10}", Path(f"{index}")) for index in range(30)]
    fitting, validation = ({example.key for example in part} for part in split_validation(examples))
    assert validation
    assert not fitting & validation


def test_seed_1993_gives_the_literature_s_class_order():
    tasks = cut_into_tasks([str(index) for index in range(100)], 50, 5, 1993)
    assert tasks[0][:5] == ["68", "56", "78", "8", "23"]
    assert [len(task) for task in tasks] == [50] + [5] * 10


def test_the_last_task_takes_what_is_left():
    assert cut_into_tasks(list("abcde"), None, 2, None) == [["a", "b"], ["c", "d"], ["e"]]
