"""Measure wavestub beside its peers, on wavesim."""

import argparse
import json
import sys
from collections.abc import Callable, Iterator

from bench import (
    checking,
    host,
    libraries,
    link,
    loading,
    merging,
    recall,
    reversing,
    stepping,
    throughput,
    waves,
)
from bench.table import Row, render

GROUPS: dict[str, Callable[[], Iterator[Row]]] = {
    "waves": waves.beside_amds_library,
    "condition": waves.reach_one_work_item,
    "growth": waves.growth,
    "next": stepping.next_on_a_full_node,
    "link": stepping.round_trips,
    "connect": link.first_breakpoint,
    "objects": link.many_objects,
    "attach": link.many_libraries,
    "host": host.beside_other_servers,
    "loading": loading.start_up,
    "run": throughput.cost_of_run,
    "tracking": throughput.cost_of_tracking,
    "tree": throughput.short_processes,
    "reverse": reversing.reverse_steps,
    "check": checking.beside_oclgrind,
    "budget": checking.growth,
    "recall": recall.recall,
    "threads": throughput.idle_threads,
    "merge": merging.many_ranks,
    "wavesim": throughput.simulator,
    "libraries": libraries.inside_rccl,
}
#: These run only if named, since they install gigabytes.
ON_REQUEST = {"libraries"}


def main() -> None:
    """Run the chosen groups, and print their rows."""
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of: {', '.join(GROUPS)}")
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    args = parser.parse_args()
    for name in args.groups:
        if name not in GROUPS:
            parser.error(f"there is no group {name!r}; choose from {', '.join(GROUPS)}")

    rows = []
    for name in args.groups or [name for name in GROUPS if name not in ON_REQUEST]:
        for row in GROUPS[name]():
            print(f"measured: {row.work}", file=sys.stderr)
            rows.append(row)
    print(json.dumps([row.as_json() for row in rows], indent=1) if args.json else render(rows))


main()
