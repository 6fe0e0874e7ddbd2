"""Show that work goes on while this thread is busy inside XLA."""

import contextlib
import threading
from collections.abc import Iterator

from tqdm import tqdm

from auxtasks.output import progress_bar

_QUIET_SECONDS = 2.0


@contextlib.contextmanager
def ticking(bar: tqdm) -> Iterator[None]:
    """Keep a bar's clock running while this thread is inside XLA, where it can draw nothing."""
    if bar.disable:
        yield
        return
    finished = threading.Event()

    def redraw() -> None:
        pause = _QUIET_SECONDS
        while not finished.wait(pause):
            # A bar that believes it is still within its delay would not end its line on closing.
            bar.delay = 0
            bar.refresh()
            pause = max(bar.mininterval, 1.0)

    thread = threading.Thread(target=redraw, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


@contextlib.contextmanager
def busy(show: bool, doing: str) -> Iterator[None]:
    """Say what is going on, and for how long, if work of unknown length takes more than a moment."""
    with progress_bar(show, desc=doing, bar_format="{desc} [{elapsed}]", leave=False) as bar, ticking(bar):
        yield
