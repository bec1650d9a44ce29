from types import SimpleNamespace

import pytest

from ccbm.core.gpus import Driver, GpuTrials, UnfitError, read_driver
from tests.support.gpus import NEW_CARD, NO_KERNEL, OLD_CARD, ONE_CARD, TWO_CARDS


def driver_library(status):
    def answer(out, value):
        out[0] = value

    cards = {10: (b"Tesla V100", {75: 7, 76: 0}), 11: (b"NVIDIA L4", {75: 8, 76: 9})}
    return SimpleNamespace(
        cuInit=lambda flags: status,
        cuDriverGetVersion=lambda out: answer(out, 12040),
        cuGetErrorString=lambda code, out: answer(out, b"version mismatch"),
        cuDeviceGetCount=lambda out: answer(out, 2),
        cuDeviceGet=lambda out, index: answer(out, 10 + index),
        cuDeviceGetName=lambda out, length, handle: setattr(out, "value", cards[handle][0]),
        cuDeviceGetAttribute=lambda out, attribute, handle: answer(out, cards[handle][1][attribute]),
    )


@pytest.mark.parametrize(
    ("status", "driver"),
    [
        (0, Driver("12.4", (OLD_CARD, NEW_CARD))),
        (100, Driver("12.4")),
        (803, Driver("12.4", fault="version mismatch")),
        (34, None),
    ],
)
def test_the_driver_is_read(status, driver):
    assert read_driver(driver_library(status)) == driver


@pytest.mark.parametrize(
    ("driver", "built_for", "error", "cause"),
    [
        ("12.4", "13.0", RuntimeError("any words"), "too old. It runs CUDA 12.4, and this build needs CUDA 13.0"),
        ("12.4", "13.0", UnfitError("no libraries"), "too old"),
        ("11.8", "", RuntimeError("CUDA driver version is insufficient for CUDA runtime version"), "too old"),
        ("13.0", "13.2", RuntimeError(NO_KERNEL), "does not support that card (compute capability 7.0)"),
        ("13.0", "13.0", OSError("CUBLAS failure 8: CUBLAS_STATUS_ARCH_MISMATCH"), "does not support that card"),
        ("13.0", "12.8", RuntimeError("CUDA error: out of memory"), "no free memory"),
        ("13.0", "13.0", UnfitError("its own words"), "not Tesla V100: its own words"),
        ("13.0", "13.0", RuntimeError("something new\nand a trace"), "a trial failed (something new)."),
    ],
)
def test_a_card_that_fails_is_tried_once_and_the_cause_is_told(driver, built_for, error, cause, caplog):
    tried = []

    def run_kernel(index):
        tried.append(index)
        raise error

    trials = GpuTrials("torch", Driver(driver, ONE_CARD.cards), run_kernel, built_for)
    assert (trials.first_usable(), list(trials.usable()), tried) == (None, [], [0])
    assert caplog.messages == trials.obstacles
    (message,) = caplog.messages
    assert message.startswith("torch uses the CPU, not Tesla V100: ")
    assert cause in message


def test_the_kernel_decides_and_no_card_is_tried_before_it_is_wanted(caplog):
    tried = []
    trials = GpuTrials("torch", TWO_CARDS, tried.append, "14.0")
    assert (trials.first_usable(), tried) == (OLD_CARD, [0])
    assert (list(trials.usable()), tried) == ([OLD_CARD, NEW_CARD], [0, 1])
    assert not caplog.text


@pytest.mark.parametrize(("driver", "notices"), [(None, 0), (Driver("13.0"), 0), (Driver("13.0", fault="odd"), 1)])
def test_without_a_card_only_a_faulty_driver_is_worth_a_word(driver, notices, caplog):
    trials = GpuTrials("torch", driver, pytest.fail)
    assert trials.first_usable() is trials.first_usable() is None
    assert len(caplog.messages) == notices
