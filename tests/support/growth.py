"""Watches a supervisor and its helpers from outside, to see that nothing of theirs grows."""

import contextlib
import os
import re
import threading
import time
from pathlib import Path

from support import host

NAMES = ["KiB", "descriptors", "mounts", "processes", "cgroups"]


def _measure(pid):
    memory = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    mounts = Path(f"/proc/{pid}/mountinfo").read_text().count("\n")
    return [int(memory[1]), len(os.listdir(f"/proc/{pid}/fd")), mounts]


def _sample(supervisor):
    figures = {}
    for process in {(supervisor, 0), *host.descendants(supervisor)}:
        with contextlib.suppress(OSError, TypeError):  # It has ended meanwhile.
            figures[process] = _measure(process[0])
    return figures, len(host.cgroups_of(supervisor))


def _columns(stretch, lasting):
    """The readings of each figure, in order of size."""
    rows = [
        [*map(sum, zip(*map(figures.get, lasting), strict=True)), len(figures), cgroups]
        for figures, cgroups in stretch
    ]
    return list(map(sorted, zip(*rows, strict=True)))


@contextlib.contextmanager
def flat(supervisor, episodes):
    """Compares an early stretch of the block with a late one, half of its time apart."""
    samples, ended, began = [], threading.Event(), time.monotonic()

    def watch():
        while not ended.wait(0.05 if episodes < 1000 else 0.5):
            samples.append(_sample(supervisor))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        ended.set()
        watcher.join()
    print(f"{episodes} episodes in {time.monotonic() - began:.0f} s")
    if episodes < 200:
        return print("That is too few to tell growth from the start.")
    tenth = len(samples) // 10
    early, late = samples[2 * tenth : 4 * tenth], samples[-3 * tenth : -tenth]
    lasting = set.intersection(*(set(figures) for figures, _ in early + late))
    assert (supervisor, 0) in lasting
    figures = list(zip(NAMES, _columns(early, lasting), _columns(late, lasting), strict=True))
    for name, before, after in figures:
        print(f"{name:12} {before[0]} to {before[-1]} early, {after[0]} to {after[-1]} late")
    # The least of a stretch is what stays. The rest belongs to the episodes of the moment.
    (_, before, after), *counts = figures
    # A record grows by a few hundred bytes an episode, and SQLite's cache fills at the start.
    assert after[0] - before[0] < max(episodes / 3, 4096)
    # Jails are built ahead, so a sample with none under way is too rare to count on.
    for name, before, after in counts:
        assert after[0] <= before[len(before) // 2] + 4, name
