import threading
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info

from ccbm.cbm.anchored.threads import limit_threads, parallel_fit
from ccbm.cbm.training_task import concatenate_images
from tests.support.synthetic import World


@pytest.mark.parametrize("cores", [1, 2])
def test_work_runs_beside_the_caller_only_where_there_is_a_core_for_it(cores, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", str(cores))
    with parallel_fit(lambda _: threading.current_thread()) as result:
        assert (result() is threading.current_thread()) == (cores == 1)


@pytest.mark.parametrize(("classes", "fits", "threads"), [(100, 1, 1), (300, 1, 2), (5000, 1, 4), (5000, 2, 2)])
def test_a_fit_gets_only_the_threads_that_it_keeps_busy(classes, fits, threads, monkeypatch, request):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(4)
    with limit_threads(classes, fits):
        assert torch.get_num_threads() == threads
        assert max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas") <= threads
    assert torch.get_num_threads() == 4


def test_an_interrupt_stops_the_work(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    started, ended = threading.Event(), threading.Event()

    def endless(go_on):
        started.set()
        try:
            while True:
                go_on()
        finally:
            ended.set()

    def interrupted():
        with limit_threads(2), parallel_fit(endless):
            started.wait()
            raise KeyboardInterrupt

    threads = torch.get_num_threads()
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert ended.is_set()
    assert torch.get_num_threads() == threads


def test_the_learner_gives_the_same_model_on_one_thread_and_on_two(monkeypatch):
    world, models = World(), []
    tasks = [world.task(classes) for classes in (range(3), range(3, 6))]
    tasks = [replace(own, final=concatenate_images([own.fitting, own.validation])) for own in tasks]
    for cores in ("1", "2"):
        monkeypatch.setenv("OMP_NUM_THREADS", cores)
        models.append(world.follow(tasks)[-1].model)
    np.testing.assert_allclose(models[0].head.weights, models[1].head.weights, atol=1e-3)
    assert models[0].temperature == models[1].temperature
