"""What crosses the link, in round trips and bytes, so that it holds for any link."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench.clients import GDB, Cost, Session, debug
from bench.loading import KERNELS, MODULE
from bench.rig import HERE, HIPCC, WAVESTUB, build, line_of, peak_mib, started, wavesim
from bench.table import Row

OBJECTS = 2000
LIBRARIES = 300


def first_breakpoint() -> Iterator[Row]:
    """From connecting to saxpy's kernel, with the runtime's libraries as they come."""
    program = build(HIPCC, KERNELS / "saxpy.hip", "-g", "-O0")
    for name, sysroot, goal in ("its defaults", "target:", 200), ("`set sysroot /`", "/", 120):
        with debug("gdb", wavesim("gfx90a"), program, sysroot=sysroot) as session:
            session.command("break saxpy")
            session.command("continue", r"Breakpoint 1, saxpy")
            cost = session.spent()
        work = f"To the first kernel breakpoint, gdb with {name}"
        yield Row(work, "round trips", cost.packets, most_excess=goal)
        yield Row(work, "MB", cost.bytes / 1e6, most_excess=5)


def many_objects() -> Iterator[Row]:
    """Code objects with lines, and a pending breakpoint that hits in the last."""
    module = build(HIPCC, MODULE, "--genco", "-g", "-DTABLE_BYTES=4")
    program = build(HIPCC, KERNELS / "modules.hip", "-g", "-O1")
    with debug("gdb", wavesim("gfx90a"), program, "objects", OBJECTS, module) as session:
        session.command("set breakpoint pending on")
        session.command(f"break {line_of(MODULE, '*total += 1')}")
        session.command("continue", r"Breakpoint 1[.\d]*, kernel_00000")
        cost, memory = session.spent(), peak_mib(session.server.debugger)
    work = f"Start with {OBJECTS:,} code objects built with `-g`"
    yield Row(work, "round trips", cost.packets, most_excess=3000)
    yield Row(work, "s", cost.total_ms / 1000, most_excess=5)
    yield Row(work, "MiB", memory, most_excess=150)


def attach(server: str | Path, program: Path, libraries: list[str]) -> Cost:
    """The cost of connecting, which fetches each library."""
    with started([program, *libraries]) as job:
        job.wait_for("loaded")
        with (
            started([server, "--attach", "localhost:0", str(job.process.pid)]) as serving,
            started([*GDB, program]) as typing,
        ):
            session = Session(True, typing, serving)
            session.command("p library_function", "library_function")
            return session.spent()


def many_libraries() -> Iterator[Row]:
    """Attaching to a host process, beside gdbserver."""
    program = build("clang-22", HERE / "libraries.c", "-g")
    library = build("clang-22", HERE / "libraries.c", "-g", "-shared", "-fPIC", "-DLIBRARY")
    with tempfile.TemporaryDirectory() as folder:
        copies = [shutil.copy(library, f"{folder}/lib{number}.so") for number in range(LIBRARIES)]
        ours, theirs = (attach(server, program, copies) for server in (WAVESTUB, "gdbserver"))
    work = f"Attach to {LIBRARIES} small libraries, fetching them"
    yield Row(work, "MB", ours.bytes / 1e6, "gdbserver", theirs.bytes / 1e6, 1)
    yield Row(work, "round trips", ours.packets, "gdbserver", theirs.packets, 2)
