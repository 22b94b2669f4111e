"""How work runs: threads, workers, random streams and the progress bar."""

import functools
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

_PROGRESS_DELAY_SECONDS = 3.0
_MANY_ROWS = 140_000  # below this, a pass is over before its threads have started


def generator(seed: int = 0, draw: int = 0) -> np.random.Generator:
    """Return a stream of our own: data simulated with the same seed must not mirror its draws."""
    return np.random.default_rng([seed, 0x70616E6E65, draw])


@functools.cache
def _blas() -> tuple[Any, int]:
    """Return the BLAS libraries, and the threads that the environment allowed them at first."""
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it is found too)
    from threadpoolctl import ThreadpoolController

    pools = ThreadpoolController().select(user_api="blas")
    return pools, min((pool["num_threads"] for pool in pools.info()), default=1)


def _has_thread_local_limit(library: Any) -> bool:
    """Return whether threadpoolctl limits `library` only in the calling thread."""
    if library.internal_api == "openblas":
        return library.threading_layer == "openmp"
    return library.internal_api == "mkl"


def _set_thread_count(library: Any, thread_count: int) -> None:
    """Set the thread count of a BLAS library, from any thread.

    threadpoolctl ignores a change of OpenBLAS by any thread but the first that made one, until
    that "controlling thread" is cleared. The thread that restores a limit may not have set it.
    """
    from threadpoolctl import OpenBLASController

    if library.num_threads != thread_count:
        OpenBLASController.clear_controlling_thread(force=True)
        library.set_num_threads(thread_count)
        OpenBLASController.clear_controlling_thread()


class _BlasLimit:
    """A reference-counted limit of one thread on a BLAS library."""

    def __init__(self, library: Any) -> None:
        self._library, self._lock, self._reference_count = library, threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._reference_count:
                self._original_thread_count = self._library.num_threads
            _set_thread_count(self._library, 1)
            self._reference_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._reference_count -= 1
            # Any other thread count was set by the user in the meantime, and takes precedence.
            if not self._reference_count and self._library.num_threads == 1:
                _set_thread_count(self._library, self._original_thread_count)


_PROCESS_LIMITS: dict[str, _BlasLimit] = {}  # by the library's path


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Return a context in which BLAS is serial: faster on small matrices, and reproducible."""
    with ExitStack() as stack:
        for library in _blas()[0].lib_controllers:
            limit = _BlasLimit(library)
            if not _has_thread_local_limit(library):
                limit = _PROCESS_LIMITS.setdefault(library.filepath, limit)
            stack.enter_context(limit)
        yield


def progress[T](items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield the items, with a bar if that takes a while and someone is watching."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if watched and threading.current_thread() is threading.main_thread():
        from tqdm import tqdm

        items = tqdm(items, description, total, leave=False, delay=_PROGRESS_DELAY_SECONDS)
    return iter(items)


def _serially[T, R](function: Callable[[T], R], item: T) -> R:
    with one_blas_thread():
        return function(item)


def _workers(rows: int) -> int:
    from joblib.parallel import effective_n_jobs, get_active_backend

    configured = get_active_backend()[1]
    return effective_n_jobs(configured) if configured else _blas()[1] if rows >= _MANY_ROWS else 1


def spread[T, R](
    function: Callable[[T], R], items: Sequence[T], description: str, rows: int
) -> list[R]:
    """Run whole fits of about `rows` rows each through joblib, and keep their order.

    Large fits share the cores by threads; ``joblib.parallel_config`` chooses otherwise.
    """
    from joblib import Parallel, delayed
    from joblib.parallel import get_active_backend

    backend, configured = get_active_backend()
    # A cluster's back end takes all its workers unless told otherwise.
    whole = configured is None and backend.default_n_jobs != 1
    with one_blas_thread():
        run = Parallel(
            backend.default_n_jobs if whole else _workers(rows // 3),
            prefer="threads",
            return_as="generator" if backend.supports_return_generator else "list",
        )
        results = run(delayed(_serially)(function, item) for item in items)
        return list(progress(results, description, len(items)))


def across_threads[T, R](function: Callable[[T], R], items: Sequence[T], rows: int) -> Iterator[R]:
    """Apply `function` to parts of a pass over `rows` rows, and keep their order."""
    # A fit that is itself on a worker's thread already has its share of the cores.
    alone = threading.current_thread() is threading.main_thread()
    workers = min(_workers(rows), len(items)) if alone and rows >= _MANY_ROWS else 1
    if workers < 2:
        yield from map(function, items)
        return
    with one_blas_thread(), ThreadPoolExecutor(workers) as pool:
        # Only a few results wait at a time, as each may be large.
        yield from pool.map(functools.partial(_serially, function), items, buffersize=2 * workers)
