"""Whole GPUs of waves: stopping, stepping and conditions."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.clients import Cost, Session, debug
from bench.rig import HERE, HIPCC, TOOLCHAIN, build, cpu_ms, line_of, peak_mib, started, wavesim
from bench.table import Row

SOURCE = HERE / "crowd.hip"
GPU = "gfx90a:cus=304"
FULL = 9728
ROUNDS = 20
SESSIONS = 5
STOP, STEP, PASS = "Stop, then resume", "Step one wave", "Pass a false condition"
NEVER = "threadIdx.x == 999"
ALL_PASSED = r"Breakpoint \d+, all_passed"
TWO_SET = r"(?s)Breakpoint \d+ at.*Breakpoint \d+ at"


def crowd() -> Path:
    """The program, on the runtime that AMD's packaged library pairs with."""
    return build(HIPCC, SOURCE, "-g", "-O1", "--runtime=6.1.0")


@contextmanager
def spinning(client: str, gpus: int, waves: int) -> Iterator[Session]:
    """A session that is stopped in one wave of so many on each GPU."""
    with debug(client, wavesim(",".join([GPU] * gpus)), crowd(), gpus, waves) as session:
        session.run_to("all_spin")
        session.run_to(line_of(SOURCE, "the loop"))
        yield session


def pass_condition(session: Session, condition: str, expected: str) -> Cost:
    """Let the waves go on to the second kernel, which has a conditional breakpoint."""
    session.command(f"break pass if {condition}\nbreak all_passed\nthread 1", TWO_SET)
    session.command("set var *released = 1")
    return session.measure(lambda: session.command("continue", expected))


def ours(
    gpus: int, waves: int, rounds: int, condition: str = NEVER
) -> tuple[dict[str, Cost], float]:
    """The cost of each kind of work under gdb, and the daemon's peak memory."""
    with spinning("gdb", gpus, waves) as session:
        costs = {STEP: session.measure(lambda: session.command("stepi", "spin|sleep|flag"), rounds)}
        session.resume_and_interrupt()
        costs[STOP] = session.measure(session.resume_and_interrupt, rounds)
        costs[PASS] = pass_condition(session, condition, ALL_PASSED)
        return costs, peak_mib(session.server.debugger)


def amds() -> dict[str, Cost]:
    """The cost of the same work for a small program on AMD's library."""
    prefix = TOOLCHAIN / "debian/usr"
    folders = [prefix / "lib/x86_64-linux-gnu", TOOLCHAIN / "rocm-6.1.0/lib"]
    flags = [f"-isystem{prefix}/include", *(f"-L{folder}" for folder in folders)]
    flags += [f"-Wl,--disable-new-dtags,-rpath,{folder}" for folder in folders]
    peer = build("clang++-22", HERE / "peer.cpp", "-O2", "-std=c++17", *flags, "-lrocm-dbgapi")
    costs = {}
    with started([*wavesim(GPU), peer, crowd(), str(FULL), str(ROUNDS)]) as job:

        def reading(mark: str) -> Cost:
            job.wait_for(f"peer: {mark}\n")
            requests, suspensions = job.requests(), job.requests("SuspendQueues")
            cost = Cost(cpu_ms(job.debugger), requests=requests, suspensions=suspensions)
            job.write("")
            return cost

        for work, mark, rounds in (STOP, "stop", ROUNDS), (STEP, "step", ROUNDS), (PASS, "pass", 1):
            start = reading(f"before {mark}")
            costs[work] = reading(f"after {mark}").since(start, rounds)
    return costs


def beside_amds_library() -> Iterator[Row]:
    """One full GPU. Each figure is the median of sessions in which the two take turns."""
    sessions = [
        (ours(1, FULL, ROUNDS)[0], amds(), ours(1, FULL, ROUNDS, "arrived == 0")[0])
        for _ in range(SESSIONS)
    ]

    def median(side: int, work: str) -> Cost:
        costs = sorted((turn[side][work] for turn in sessions), key=lambda cost: cost.server_ms)
        return costs[SESSIONS // 2]

    own, theirs = ({work: median(side, work) for work in (STOP, PASS, STEP)} for side in (0, 1))
    peer = "librocm-dbgapi"
    for work, goal in (STOP, 3), (PASS, 3), (STEP, 10):
        name = f"{work}, {FULL:,} waves"
        yield Row(name, "server ms", own[work].server_ms, peer, theirs[work].server_ms, goal)
        yield Row(name, "driver calls", own[work].requests, peer, theirs[work].requests)
    name = f"{PASS}, {FULL:,} waves"
    yield Row(name, "suspensions", own[PASS].suspensions, peer, theirs[PASS].suspensions)
    name = f"{PASS} on a variable, {FULL:,} waves"
    yield Row(name, "server ms", median(2, PASS).server_ms, peer, theirs[PASS].server_ms, 5)


def reach_one_work_item() -> Iterator[Row]:
    """A condition that holds in the last wave of the grid, tested in the daemon and in gdb."""

    def cost(waves: int, evaluator: str) -> Cost:
        with spinning("gdb", 1, waves) as session:
            session.command(f"set breakpoint condition-evaluation {evaluator}")
            condition = f"blockIdx.x == {waves // 4 - 1} && threadIdx.x == 192"
            spent = pass_condition(session, condition, r"Breakpoint \d+, pass")
            session.command(f"p {condition}", "= true")
            return spent

    large, tenth, in_gdb = cost(8192, "target"), cost(820, "target"), cost(820, "host")
    name = "Reach one work-item of 524,288"
    each, gdbs = 1000 * large.total_ms / 8192, 1000 * in_gdb.total_ms / 820
    yield Row(name, "µs a wave", each, "gdb tests the condition", gdbs, 100)
    yield Row(name, "packets", large.packets, "a tenth of the grid", tenth.packets, 1)
    each, gdbs = microseconds_by_local(8192, "target"), microseconds_by_local(820, "host")
    yield Row(f"{name}, by a local at `-O0`", "µs a wave", each, "gdb tests it", gdbs, 150)


def microseconds_by_local(waves: int, evaluator: str) -> float:
    """The cost of each wave. The condition holds in none, since waves come in no fixed order."""
    source = HERE / "items.hip"
    with debug("gdb", wavesim("gfx90a"), build(HIPCC, source, "-g", "-O0"), waves) as session:
        session.run_to("warm")
        session.command(f"set breakpoint condition-evaluation {evaluator}")
        session.command(f"break {line_of(source, 'the store')} if item == -1\nbreak exit", TWO_SET)
        cost = session.measure(lambda: session.command("continue", "exit"))
    return 1000 * cost.total_ms / waves


def growth() -> Iterator[Row]:
    """Ten full GPUs beside one. Costs that grow as the work does have a ratio of 0.1."""
    (one, one_mib), (ten, ten_mib) = ours(1, FULL, 5), ours(10, FULL, 5)
    peer = f"{FULL:,} waves"
    for work in STOP, PASS, STEP:
        name = f"{work}, {10 * FULL:,} waves"
        yield Row(name, "server ms", ten[work].server_ms, peer, one[work].server_ms, 0.1)
    yield Row(f"Peak memory, {10 * FULL:,} waves", "MiB", ten_mib, peer, one_mib)
