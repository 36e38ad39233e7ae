"""The snapshots of a large job, merged into one tree."""

import json
import subprocess
import tempfile
from collections.abc import Iterator

from bench.rig import HIPCC, ROOT, WAVESTUB, build, started, wavesim
from bench.table import Row
from bench.throughput import seconds

RANKS = 10_000


def real_snapshot() -> dict[str, object]:
    """The report on a job that hangs in a kernel."""
    job = build(HIPCC, ROOT / "tests/kernels/job.hip", "-g", "-O0")
    script = '"$0" /no/such/file hang & read -r _; "$1" snapshot --json $!'
    with started([*wavesim("gfx90a"), "sh", "-c", script, job, WAVESTUB]) as node:
        node.wait_for(r"job \d+ runs")
        node.write("")
        report: dict[str, object] = json.loads(node.wait_for(r'(?m)^\{"version".*\n')[0])
        return report


def many_ranks() -> Iterator[Row]:
    """Copies of one real snapshot, under as many ranks."""
    report = real_snapshot()
    with tempfile.NamedTemporaryFile("w") as file:
        for rank in range(RANKS):
            print(json.dumps(report | {"rank": rank, "host": f"node{rank // 8}"}), file=file)
        file.flush()
        _, elapsed = seconds([WAVESTUB, "snapshot", "--merge", file.name], subprocess.DEVNULL)
    yield Row(f"Merge the snapshots of {RANKS:,} ranks", "s elapsed", elapsed, most_excess=10)
