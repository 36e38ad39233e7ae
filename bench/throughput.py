"""Programs that run to their end: under `wavestub run`, and on wavesim alone."""

import os
import re
import resource
import statistics
import subprocess
import time
from collections.abc import Iterator

from bench.rig import HERE, HIPCC, ROOT, WAVESTUB, Words, build, wavesim
from bench.table import Row

LAUNCHES = 10_000
ROUNDS = 21


def seconds(command: Words, output: int | None = None) -> tuple[float, float]:
    """The CPU time of a command and all its descendants, and the time that passes."""

    def clocks() -> tuple[float, float]:
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        return used.ru_utime + used.ru_stime, time.perf_counter()

    start = clocks()
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, stdout=output)
    end = clocks()
    return end[0] - start[0], end[1] - start[1]


def cost_of_run() -> Iterator[Row]:
    """A program that launches many kernels, with and without `wavestub run`, in turns."""
    program: Words = [build(HIPCC, ROOT / "tests/kernels/launches.hip", "-g"), str(LAUNCHES)]
    node = wavesim("gfx90a")
    rounds = [
        (seconds([*node, WAVESTUB, "run", "--", *program]), seconds([*node, *program]))
        for _ in range(ROUNDS)
    ]
    for clock, unit in enumerate(["s, wavesim's too", "s elapsed"]):
        ours, alone = (statistics.median(pair[side][clock] for pair in rounds) for side in (0, 1))
        yield Row(f"{LAUNCHES:,} launches under `wavestub run`", unit, ours, "no debugger", alone)


def idle_threads() -> Iterator[Row]:
    """A program that starts threads and ends, under `wavestub run`, at two sizes."""
    program = build("clang-22", ROOT / "tests/kernels/troubles.c", "-pthread")

    def cost(threads: int) -> float:
        command: Words = [WAVESTUB, "run", "--", program, "idle", str(threads)]
        return statistics.median(seconds(command, subprocess.DEVNULL)[0] for _ in range(5))

    name = "4,000 idle host threads under `wavestub run`"
    yield Row(name, "s, the program's too", cost(4000), "1,000 threads", cost(1000))


def simulator() -> Iterator[Row]:
    """The rate that `wavesim --stats` gives, at its best of three runs."""
    program = build(HIPCC, HERE / "arithmetic.hip", "-O2")

    def rate(threads: int) -> float:
        command = [*wavesim("gfx90a", "--stats", "--threads", str(threads)), program]
        said = subprocess.run(command, check=True, capture_output=True, text=True).stderr
        return int(re.findall(r"\((\d+) a second\)", said)[0]) / 1e6

    for threads in sorted({1, len(os.sched_getaffinity(0))}):
        name = f"wavesim on {threads} thread{'s' * (threads > 1)}"
        yield Row(name, "million wave instructions a second", max(map(rate, [threads] * 3)))
