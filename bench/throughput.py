"""Programs that run to their end: under `wavestub run`, and on wavesim alone."""

import os
import re
import resource
import statistics
import subprocess
import time
from collections.abc import Iterator

from bench.rig import HERE, HIPCC, ROOT, WAVESTUB, Words, build, build_opencl, wavesim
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


def cost_of_tracking() -> Iterator[Row]:
    """The job's own CPU time and memory in a loop of launches, which it prints itself."""
    libraries = ROOT / ".toolchain/rocm-6.3.3/lib"
    code = build_opencl(ROOT / "tests/kernels/fill.cl")
    worker: Words = ["/usr/bin/python3", ROOT / "tests/kernels/worker.py"]
    programs: dict[str, Words] = {
        "C++": [build(HIPCC, HERE / "launch_loop.hip", "-O2")],
        "Python": ["env", f"LD_LIBRARY_PATH={libraries}", *worker, libraries / "libamdhip64.so"],
    }
    programs["Python"] = [*programs["Python"], code, "loop"]

    def used(tracked: bool, program: Words, launches: int) -> list[float]:
        tracer: Words = [WAVESTUB, "run", "--"] if tracked else []
        command = [*wavesim("gfx90a"), *tracer, *program, str(launches)]
        said = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        return [float(figure) for figure in re.findall(r"cpu (\S+) peak (\S+)", said)[0]]

    for language, program in programs.items():
        rounds = [
            [used(side, program, LAUNCHES)[0] for side in (True, False)] for _ in range(ROUNDS)
        ]
        ours, alone = (statistics.median(pair[side] for pair in rounds) for side in (0, 1))
        name = f"{LAUNCHES:,} tracked launches from {language}"
        yield Row(name, "job's s", ours, "no wavestub", alone, 1 / 1.15)
    many, few = (used(True, programs["C++"], count * LAUNCHES)[1] / 1024 for count in (30, 3))
    name = f"The job's peak memory, {30 * LAUNCHES:,} tracked launches"
    yield Row(name, "MiB", many, f"{3 * LAUNCHES:,}", few, 0.95)


def short_processes() -> Iterator[Row]:
    """A shell that runs 200 programs which end at once, with and without `wavestub run`."""
    program: Words = ["sh", "-c", "for round in $(seq 200); do /bin/true; done"]
    sides: list[Words] = [[WAVESTUB, "run", "--", *program], program]
    rounds = [[seconds(side)[1] for side in sides] for _ in range(ROUNDS)]
    ours, alone = (statistics.median(pair[side] for pair in rounds) for side in (0, 1))
    yield Row(
        "200 short processes under `wavestub run`", "s elapsed", ours, "no wavestub", alone, 1 / 1.5
    )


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

    def rate(threads: int, words: Words = (program,)) -> float:
        command = [*wavesim("gfx90a", "--stats", "--threads", str(threads)), *words]
        said = subprocess.run(command, check=True, capture_output=True, text=True, input="").stderr
        return int(re.findall(r"\((\d+) a second\)", said)[0]) / 1e6

    for threads in sorted({1, len(os.sched_getaffinity(0))}):
        name = f"wavesim on {threads} thread{'s' * (threads > 1)}"
        yield Row(name, "million wave instructions a second", max(map(rate, [threads] * 3)))
    tiled = [build(HIPCC, HERE / "checked.hip"), build_opencl(HERE / "checked.cl")]
    best = max(rate(1, [*tiled, "product", "256", "4"]) for _ in range(3))
    yield Row("wavesim on 1 thread, a tiled product", "million wave instructions a second", best)
