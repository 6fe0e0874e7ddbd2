"""Stop a run between stretches, where it can be saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Put off Ctrl-C until the run can be saved. A second one is obeyed at once."""
    requested = threading.Event()

    def request(*_: Any) -> None:
        if requested.is_set():
            raise KeyboardInterrupt
        requested.set()

    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    # Only where the signal would have raised KeyboardInterrupt: a caller's own handlers stay theirs.
    taken = [number for number in signals if signal.getsignal(number) is signal.default_int_handler]
    for number in taken:
        signal.signal(number, request)
    try:
        yield requested
    finally:
        for number in taken:
            signal.signal(number, signal.default_int_handler)
