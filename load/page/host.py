"""Prints the line above a table: the hardware, and how free of other work it is."""

import os
import re
import time
from pathlib import Path


def ticks() -> tuple[int, int]:
    """Those in which a processor was idle, and all."""
    counts = [int(it) for it in Path("/proc/stat").read_text().split()[1:9]]
    return counts[3] + counts[4], sum(counts)


def idle_share() -> float:
    # What the last benchmark left unwritten is not other work.
    os.sync()
    idle_before, all_before = ticks()
    time.sleep(1)
    idle_after, all_after = ticks()
    return (idle_after - idle_before) / (all_after - all_before)


def describe() -> str:
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else "an unnamed processor"
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return (
        f"{len(os.sched_getaffinity(0))} cores of {processor}, {memory / 1e9:.0f} GB,"
        f" Linux {os.uname().release}, {idle_share():.0%} idle beforehand"
    )


if __name__ == "__main__":
    print(describe(), end="\n\n")
