"""Stepping by lines: on a full node, and over a slow link."""

from collections.abc import Iterator
from pathlib import Path

from bench.clients import debug
from bench.rig import HERE, HIPCC, WAVESTUB, build, line_of, peak_mib, wavesim
from bench.table import Row
from bench.waves import FULL, spinning


def next_on_a_full_node() -> Iterator[Row]:
    """`next` with eight full GPUs, beside 64 waves."""

    def cost(client: str, gpus: int, waves: int) -> tuple[float, float]:
        with spinning(client, gpus, waves) as session:
            session.command("next")
            spent = session.measure(lambda: session.command("next", "s_sleep|flag"), 20)
            return spent.total_ms, peak_mib(session.server.debugger)

    peaks = []
    for client in "gdb", "lldb":
        (full, peak), (few, _) = cost(client, 8, FULL), cost(client, 1, 64)
        peaks.append(peak)
        yield Row(f"`next` in {client}, {8 * FULL:,} waves", "ms", full, "64 waves", few, 0.5)
    yield Row(f"Peak memory, {8 * FULL:,} waves", "MiB", max(peaks), most_excess=100)


def round_trips() -> Iterator[Row]:
    """The packets for a look at each line of one function, in a wave and in a host thread."""
    source = HERE / "twins.hip"
    program = build(HIPCC, source, "-g", "-O0")

    def packets(server: str | Path, side: str) -> float:
        with debug("gdb", wavesim("gfx90a"), program, side, server=server) as session:
            session.run_to(line_of(source, "the first line"))

            def look() -> None:
                session.command("next\nbt\ninfo locals", r"(?s)#0 .*blend.*#1 .*total = ")

            look()
            return session.measure(look, 4).packets

    ours, theirs = packets(WAVESTUB, "gpu"), packets("gdbserver", "host")
    name = "`next`, `bt` and `info locals` in a kernel"
    yield Row(name, "round trips", ours, "gdbserver, on the host", theirs, 1)
