"""The progress bar."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def bar(
    done: int, seeds: int, show: bool | None, unit: str = "seeds"
) -> Iterator[Callable[[int], None]]:
    """Give a function to call with the seeds done. By default only a terminal sees the bar."""
    if not (sys.stderr.isatty() if show is None else show):
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = unit, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=not show, redirect_stdout=False) as display:
        task = display.add_task("", total=seeds, completed=done)
        yield lambda done: display.update(task, completed=done)
