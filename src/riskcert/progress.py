"""A progress bar on standard error, for long-running work."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

_DISPLAY_DELAY_SECONDS = 2.0


@contextmanager
def track_progress(
    description: str, total: float, *, enabled: bool = True
) -> Iterator[Callable[[float], None]]:
    """Yield a callback that takes each amount of completed work. Only a terminal shows the bar."""
    console = Console(stderr=True)
    is_visible = enabled and (console.is_terminal or console.is_jupyter)
    bar = Progress(console=console, transient=True, redirect_stdout=False, disable=not is_visible)
    task = bar.add_task(description, total=total)
    display_time = time.monotonic() + _DISPLAY_DELAY_SECONDS

    def advance(amount: float) -> None:
        bar.advance(task, amount)
        if is_visible and not bar.live.is_started and time.monotonic() > display_time:
            bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
