"""`wavestub check`, beside Oclgrind and at ten times the work."""

import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.rig import (
    HERE,
    HIPCC,
    WAVESTUB,
    Words,
    build,
    build_opencl,
    cpu_ms,
    peak_mib,
    started,
    wavesim,
)
from bench.table import Row
from bench.throughput import seconds

SOURCE = HERE / "checked.cl"
#: The work-items on each side of each kernel's grid.
SIDES = {"product": 128, "reduction": 512, "stencil": 512}
ROUNDS = 5


@dataclass
class Cost:
    """What the daemon spends on some launches."""

    cpu_ms: float
    elapsed_ms: float
    peak_mib: float
    instructions: float


def checked(kernel: str, side: int, launches: int, *flags: str) -> Cost:
    """The medians of some runs, in which there must be no finding."""
    program = [build(HIPCC, HERE / "checked.hip"), build_opencl(SOURCE)]

    def once() -> tuple[float, ...]:
        check: Words = [WAVESTUB, "check", "--json", *flags, "--", *program]
        with started([*wavesim("gfx90a"), *check, kernel, str(side), str(launches)]) as job:
            job.wait_for("ready")
            tracer, start = job.debugger, time.perf_counter()
            before = cpu_ms(tracer)
            job.write("")
            job.wait_for("done")
            cost = cpu_ms(tracer) - before, 1000 * (time.perf_counter() - start), peak_mib(tracer)
            job.write("")
            summary = job.wait_for(r'.*"findings":0\b.*\n')[0]
            return *cost, int(re.findall(r'"wave_instructions":(\d+)', summary)[0])

    return Cost(*map(statistics.median, zip(*(once() for _ in range(ROUNDS)), strict=True)))


def oclgrind_ms(kernel: str, side: int) -> float:
    """Its CPU time on one thread."""
    size = 4 * side * side
    arguments = [f"<size={size} float fill=1>"] * 2 + [f"<size={size} float noinit>"]
    lines = [SOURCE, kernel, f"{side} {side} 1", "16 16 1", *arguments, f"<size=4 int> {side}"]
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "launch.sim")
        script.write_text("".join(f"{line}\n" for line in lines))
        flags = ["--data-races", "--uninitialized", "--num-threads", "1"]
        return 1000 * seconds(["oclgrind-kernel", *flags, script], subprocess.DEVNULL)[0]


def beside_oclgrind() -> Iterator[Row]:
    """Every workgroup on one thread. Oclgrind's start, with one workgroup, is taken off its time."""
    for kernel, side in SIDES.items():
        ours = checked(kernel, side, 1, "--all", "--threads", "1")
        theirs = oclgrind_ms(kernel, side) - oclgrind_ms(kernel, 16)
        name = f"Check a {kernel} of {side} by {side}"
        yield Row(name, "server ms", ours.cpu_ms, "Oclgrind", theirs, 300)


def growth() -> Iterator[Row]:
    """More cores for all of a launch, and more work for the default budget."""
    cores = len(os.sched_getaffinity(0))
    one, many = (checked("product", 512, 1, "--all", "--threads", str(n)) for n in (1, cores))
    rate = one.instructions / one.cpu_ms / 1000
    yield Row("Check a product of 512 by 512", "million wave instructions a second", rate)
    # The launch itself takes wavesim as long in both.
    alone = checked("product", 512, 1, "--kernel-name", "none").elapsed_ms
    ours, theirs = many.elapsed_ms - alone, one.elapsed_ms - alone
    yield Row(f"The same on {cores} threads", "ms more, elapsed", ours, "1 thread", theirs)
    small, large = (checked("stencil", side, 1) for side in (2048, 6480))
    name = "Check a stencil of 6,480 by 6,480, with the default budget"
    yield Row(name, "server ms", large.cpu_ms, "a tenth of the grid", small.cpu_ms, 0.5)
    yield Row(name, "MiB", large.peak_mib, "a tenth of the grid", small.peak_mib, 0.5)
    few, more = (checked("stencil", 64, launches).cpu_ms for launches in (1000, 10_000))
    name = "Check 10,000 launches, with the default budget"
    yield Row(name, "server ms", more, "1,000 launches", few, 0.5)
