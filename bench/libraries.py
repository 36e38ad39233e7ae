"""Lines and variables inside RCCL, whose code object is among the largest that users load."""

import re
from collections.abc import Iterator

from bench.clients import debug
from bench.rig import HIPCC, ROOT, build, peak_mib, wavesim
from bench.table import Row

SOURCE = ROOT / "tests/kernels/libraries/all_reduce.hip"


def inside_rccl() -> Iterator[Row]:
    """A whole session on two GPUs: to a breakpoint in an all-reduce, a backtrace and variables."""
    for client, target in ("gdb", "gfx90a"), ("lldb", "gfx90a"), ("gdb", "gfx942"):
        program = build(HIPCC, SOURCE, "--libraries", f"--offload-arch={target}", "-g", "-lrccl")
        environment = ["NCCL_P2P_DISABLE=1", "HSA_NO_SCRATCH_RECLAIM=1"]
        node = ["env", *environment, *wavesim(f"{target},{target}")]
        with debug(client, node, program) as session:
            if session.is_gdb:
                session.command("set breakpoint pending on")
            session.run_to("runRing")
            stack = session.command("bt", r"(?s)all_reduce\.h:\d+.*ncclDevKernel_Generic")
            # lldb may stop in a function that is inlined at the start.
            depth = re.findall(r"#(\d+)\b.*runRing<", stack)[0]
            session.command(f"frame {depth}" if session.is_gdb else f"frame select {depth}")
            variables = "info args\ninfo locals" if session.is_gdb else "frame variable"
            session.command(variables, r"nthreads = \d+")
            name = f"Lines and variables in RCCL for {target}, in {client}"
            yield Row(name, "server s", session.spent().server_ms / 1000, most_excess=3)
            yield Row(name, "MiB", peak_mib(session.server.debugger), most_excess=300)
