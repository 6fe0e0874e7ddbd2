"""Run jobs on a Dask cluster."""

import contextlib
import logging
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor
from typing import Any

from auxtasks import UsageError

_CONNECT_SECONDS = 10
_POLL_SECONDS = 1.0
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


def _explain_waiting(client: Any, address: str, closing: threading.Event) -> None:
    """Warn each time that runs are left with no worker. That is no error, since workers may sit in a batch queue."""
    explained = False
    while not closing.wait(_POLL_SECONDS):
        try:
            stalled = bool(client.futures) and not client.nthreads()
        except (OSError, RuntimeError, CancelledError):
            # The scheduler is gone, which the runs themselves report.
            return
        if stalled and not explained:
            _log.warning(
                "the scheduler at %s has no workers, so the runs wait until one joins. To start one: dask worker %s",
                address,
                address,
            )
        explained = stalled
