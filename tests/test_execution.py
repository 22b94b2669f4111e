"""Threads and workers change neither the result nor the caller's settings."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import joblib
import pytest
from threadpoolctl import OpenBLASController, threadpool_info, threadpool_limits

import panne
from panne.execution import one_blas_thread

DATA = panne.datasets.example2(200, 5).data


def blas_threads():
    # cvxpy loads an OpenBLAS that was built without threads.
    pools = [pool for pool in threadpool_info() if pool.get("threading_layer") != "disabled"]
    return [pool["num_threads"] for pool in pools if pool["user_api"] == "blas"]


def test_fits_in_several_threads_leave_blas_as_it_was():
    panne.fit("y ~ s(.)", DATA)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        before = blas_threads()
        list(pool.map(lambda _: panne.fit("y ~ s(.)", DATA), range(12)))
        assert blas_threads() == before


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_resamples_run_on_a_back_end_without_generators():
    model = panne.fit("y ~ s(x1) + s(x5)", DATA)
    with joblib.parallel_config("multiprocessing", n_jobs=2):
        spread = model.selection_frequencies(4)
    assert spread.equals(model.selection_frequencies(4))


@pytest.fixture
def two_blas_threads():
    """Set a limit of two threads without leaving this thread in control of OpenBLAS."""
    with one_blas_thread():  # loads SciPy's BLAS
        pass
    with threadpool_limits(2, "blas"):
        OpenBLASController.clear_controlling_thread()
        yield


def get_thread_counts_under_user_limit(limit):
    with threadpool_limits(limit, "blas"):
        return set(blas_threads())


@pytest.mark.parametrize("exit_order", [(0, 1), (1, 0)])
def test_overlapping_limits_are_applied_and_restored(two_blas_threads, exit_order):
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        executors, stacks = [first, second], [ExitStack(), ExitStack()]
        for executor, stack in zip(executors, stacks, strict=True):
            executor.submit(stack.enter_context, one_blas_thread()).result()
        for index in exit_order:
            assert set(executors[index].submit(blas_threads).result()) == {1}
            executors[index].submit(stacks[index].close).result()
        assert set(blas_threads()) == {2}
        for executor in executors:
            assert executor.submit(get_thread_counts_under_user_limit, 1).result() == {1}
        assert get_thread_counts_under_user_limit(1) == {1}
        assert set(blas_threads()) == {2}


def test_limit_applies_while_another_thread_controls_openblas(two_blas_threads):
    with ThreadPoolExecutor(1) as executor, threadpool_limits(2, "blas"):
        assert set(executor.submit(one_blas_thread()(blas_threads)).result()) == {1}
        assert set(blas_threads()) == {2}


def test_user_limit_that_ends_during_a_fit_is_not_reinstated(two_blas_threads):
    with ThreadPoolExecutor(1) as executor:
        stack = ExitStack()
        with threadpool_limits(1, "blas"):
            executor.submit(stack.enter_context, one_blas_thread()).result()
        executor.submit(stack.close).result()
    assert set(blas_threads()) == {2}
