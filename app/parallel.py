"""Run independent tasks on local cores or on a Dask cluster, with identical results."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from importlib import import_module
from typing import Any

from joblib import cpu_count
from threadpoolctl import threadpool_limits

from app.errors import InvalidInput, Unavailable
from app.settings import Settings

type SubmitFunction = Callable[[Callable[[], Any]], Future[Any]]

CONNECT_TIMEOUT_SECONDS = 10


def run_tasks[T](tasks: Iterable[Callable[[], T]], max_pending: int | None = None) -> Generator[T]:
    """Yield each task's result in order. Closing the generator cancels the tasks not yet started.

    At most `max_pending` tasks are submitted but not yet yielded; the default is two per core.
    A task must be picklable, such as a `functools.partial` of a module-level function.
    """
    scheduler = Settings().dask_scheduler
    with _connect_to_cluster(scheduler) if scheduler else _open_thread_pool() as (submit, core_count):
        pending: deque[Future[T]] = deque()
        for task in tasks:
            pending.append(submit(task))
            if len(pending) >= (max_pending or 2 * core_count):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def limit_blas_threads() -> AbstractContextManager[object]:
    """Limit BLAS to one thread: until the `with` block exits, or permanently if used without one.

    Summation order, and so floating-point rounding, would otherwise depend on the machine.
    """
    limiter: AbstractContextManager[object] = threadpool_limits(1, "blas")
    return limiter


@contextmanager
def _open_thread_pool() -> Iterator[tuple[SubmitFunction, int]]:
    # Threads share the data set in memory, and NumPy, LightGBM and polars release the GIL.
    core_count = cpu_count()
    with limit_blas_threads():
        pool = ThreadPoolExecutor(core_count)
        try:
            yield pool.submit, core_count
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def _connect_to_cluster(address: str) -> Iterator[tuple[SubmitFunction, int]]:
    try:
        distributed = import_module("distributed")
    except ImportError:
        raise InvalidInput(
            "LENDSCORE_DASK_SCHEDULER is set, but Dask is not installed: pip install 'lendscore[dask]'."
        ) from None
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except OSError, ValueError:
        raise Unavailable("No Dask scheduler responds at LENDSCORE_DASK_SCHEDULER.") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=CONNECT_TIMEOUT_SECONDS)
        except TimeoutError:
            raise Unavailable("The Dask cluster at LENDSCORE_DASK_SCHEDULER has no workers.") from None
        yield partial(client.submit, _run_single_threaded, pure=False), sum(client.nthreads().values())


def _run_single_threaded[T](task: Callable[[], T]) -> T:
    limit_blas_threads()
    return task()
