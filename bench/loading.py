"""Programs with much GPU code, from their start to a breakpoint by name in their last kernel."""

from collections.abc import Iterator

from bench.clients import debug
from bench.rig import HIPCC, ROOT, build, wavesim
from bench.table import Row

KERNELS = ROOT / "tests/kernels"
MODULE = KERNELS / "numbered.hip"


def added_seconds(client: str, *arguments: object) -> float:
    """The CPU time of the daemon and the client: what a run with no debugger does not spend."""
    program = build(HIPCC, KERNELS / "modules.hip", "-g", "-O1")
    with debug(client, wavesim("gfx90a"), program, *arguments) as session:
        if session.is_gdb:
            session.command("set breakpoint pending on")
        session.run_to("kernel_00000")
        return session.spent().total_ms / 1000


def start_up() -> Iterator[Row]:
    """Many code objects, and one huge library. Neither has debug information."""
    small = build(HIPCC, MODULE, "--genco", "-DTABLE_BYTES=4")
    large = build(HIPCC, MODULE, "--genco", f"-DTABLE_BYTES={1 << 20}")
    library = build(HIPCC, MODULE, "-shared", "-fPIC", f'-DBALLAST="{large}"')
    for client in "gdb", "lldb":
        for count, goal in (200, None), (2000, 2):
            added = added_seconds(client, "objects", count, small)
            name = f"Start with {count:,} code objects, in {client}"
            yield Row(name, "s more", added, most_excess=goal)
        name = f"Start with a library that bundles 1 GiB, in {client}"
        yield Row(name, "s more", added_seconds(client, "library", library), most_excess=2)
