"""Run jobs on a Dask cluster."""

import contextlib
import logging
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor
from typing import Any

from auxtasks import UsageError, memory
from auxtasks_benchmarks.workers import PROCESS_BYTES

_CONNECT_SECONDS = 10
_POLL_SECONDS = 1.0
# Dask kills a worker that passes this share of its limit.
_FATAL_SHARE = 0.95
_log = logging.getLogger("auxtasks")


@contextlib.contextmanager
def connect(address: str) -> Iterator[Executor]:
    """The executor of the scheduler at ``address``. Dask runs a job again if its worker dies."""
    try:
        import distributed
    except ImportError:
        raise UsageError("--scheduler needs the cluster extra: pip install distributed") from None
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    closing = threading.Event()
    with client:
        threading.Thread(target=_explain_waiting, args=(client, address, closing), daemon=True).start()
        try:
            yield client.get_executor(pure=False)
        finally:
            closing.set()


def require_worker_memory(run_bytes: int) -> None:
    """Refuse a run now, if the Dask worker that this is called on would be killed once the run had grown."""
    distributed = sys.modules.get("distributed")
    try:
        limit = distributed and distributed.get_worker().memory_manager.memory_limit
    except ValueError:
        # This process is some other executor's.
        return
    if limit:
        advice = "That is the Dask worker's own limit. Start the worker with --memory-limit 0, or with a higher one."
        memory.require_room("this run", run_bytes + PROCESS_BYTES, int(_FATAL_SHARE * limit), advice)


def _explain_waiting(client: Any, address: str, closing: threading.Event) -> None:
    """Warn each time that runs are left with no worker. That is no error, since workers may sit in a batch queue."""
    explained = False
    while not closing.wait(_POLL_SECONDS):
        try:
            stalled = bool(client.futures) and not client.nthreads()
        except OSError, RuntimeError, CancelledError:
            # The scheduler is gone, which the runs themselves report.
            return
        if stalled and not explained:
            _log.warning(
                "the scheduler at %s has no workers, so the runs wait until one joins. To start one: dask worker %s",
                address,
                address,
            )
        explained = stalled
