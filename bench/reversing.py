"""Going backward after a long loop, beside gdb's own recording of that loop on the host."""

import re
import statistics
import subprocess
from collections.abc import Iterator

from bench.clients import Cost, debug
from bench.rig import HERE, HIPCC, build, line_of, peak_mib, wavesim
from bench.table import Row
from bench.throughput import seconds

SOURCE = HERE / "churn.hip"
INSTRUCTIONS = 1_000_000
SESSIONS = 5
STEPS = 8


def reverse_steps() -> Iterator[Row]:
    """The first and the later steps back, with a million instructions of history."""
    program = build(HIPCC, SOURCE, "-g", "-O2")
    node, after = wavesim("gfx90a"), line_of(SOURCE, "after the loop")

    def executed(rounds: int) -> int:
        command = [*wavesim("gfx90a", "--stats"), program, "gpu", str(rounds)]
        said = subprocess.run(command, check=True, capture_output=True, text=True).stderr
        return int(re.findall(r"(\d+) (?:wave )?instructions", said)[0])

    rounds = INSTRUCTIONS * 1000 // (executed(2000) - executed(1000))

    def costs(rounds: int) -> tuple[list[Cost], float]:
        with debug("gdb", node, program, "gpu", rounds) as session:
            session.run_to(after)
            call = f"monitor print churn(0, {min(rounds, 1_000_000)})"
            once = session.measure(lambda: session.command(call, "lane 0: "))
            forward = session.measure(lambda: session.command("next", "state"), STEPS)
            first = session.measure(lambda: session.command("reverse-stepi", "state"))
            later = session.measure(lambda: session.command("reverse-next", "state"), STEPS - 1)
            return [once, forward, first, later], peak_mib(session.server.debugger)

    samples = [costs(rounds) for _ in range(SESSIONS)]
    once, _, first, _ = (statistics.median(s[0][i].server_ms for s in samples) for i in range(4))
    _, forward, whole, later = (
        statistics.median(s[0][i].total_ms for s in samples) for i in range(4)
    )
    name = f"First step back, {INSTRUCTIONS:,} instructions"
    yield Row(name, "server ms", first, "one run in the interpreter", once, 1 / 1.5)
    yield Row("Each later `reverse-next`", "ms", later, "`next`", forward, 0.5)

    def on_host(*commands: str) -> float:
        start = [f"break {line_of(SOURCE, '// the loop')}", f"run host {rounds}"]
        words = [word for command in [*start, *commands] for word in ("-ex", command)]
        return 1000 * seconds(["gdb", "-nx", "-batch", *words, program], subprocess.DEVNULL)[0]

    limit = "set record full insn-number-max unlimited"
    recorded = on_host(limit, "record full", f"advance {after}", "reverse-stepi") - on_host()
    yield Row(name, "ms", whole, "gdb's `record full`, on the host", recorded, 100)
    name = f"Peak memory, {100 * INSTRUCTIONS:,} instructions of history"
    yield Row(name, "MiB", costs(100 * rounds)[1], f"{INSTRUCTIONS:,}", samples[0][1], 0.8)
