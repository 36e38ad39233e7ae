"""The host side beside gdbserver and lldb-server, each driven by the same bare packets."""

import re
import socket
import statistics
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bench.rig import HERE, PATIENCE, WAVESTUB, Words, build, cpu_ms, peak_mib, started, until
from bench.table import Row

SERVERS: dict[str, Words] = {
    "wavestub": [WAVESTUB],
    "gdbserver": ["gdbserver"],
    "lldb-server": ["lldb-server-22", "gdbserver"],
}
STEPS = HITS = 5000
BLOCK_BYTES = 64 << 20
ROUNDS = 5


class Remote:
    """A connection to a server whose program is stopped."""

    def __init__(self, link: socket.socket) -> None:
        self.link = link
        self.received = bytearray()
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link.sendall(b"+")
        self.request("QStartNoAckMode", "OK")
        link.sendall(b"+")
        self.features = self.request("qSupported:swbreak+;hwbreak+;xmlRegisters=i386").decode()
        stop = self.request("?", "T").decode()
        self.thread = stop.split("thread:")[1].split(";")[0]

    def request(self, payload: str, expected: str = "") -> bytes:
        """Send a packet, whose answer must start with `expected`."""
        self.link.sendall(f"${payload}#{sum(payload.encode()) % 256:02x}".encode())
        while True:
            while not 0 <= (end := self.received.find(b"#")) < len(self.received) - 2:
                if not (data := self.link.recv(1 << 20)):
                    raise EOFError(f"the server hung up at {payload}")
                self.received += data
            answer = bytes(self.received[self.received.index(b"$") + 1 : end])
            del self.received[: end + 3]
            if answer == b"OK" or not answer.startswith(b"O"):
                break
        if not answer.startswith(expected.encode()):
            raise ValueError(f"{payload} was answered with {answer[:80]!r}")
        return answer

    def step(self) -> None:
        """Run one instruction."""
        self.request(f"vCont;s:{self.thread}", "T05")

    def read(self, address: int, length: int) -> bytes:
        """Read memory, as much as the server gives at once."""
        digits = self.request(f"m{address:x},{length:x}")
        if b"*" in digits:
            digits = re.sub(rb"(?s)(.)\*(.)", lambda run: run[1] * (run[2][0] - 28), digits)
        return bytes.fromhex(digits.decode())

    def read_block(self, address: int) -> None:
        """Read in the largest pieces that the server takes."""
        piece = int(self.features.split("PacketSize=")[1].split(";")[0], 16) // 2 - 16
        end = address + BLOCK_BYTES
        while address < end:
            address += len(self.read(address, min(piece, end - address)))

    def run_until_count(self, place: int, counter: int, wanted: int) -> None:
        """Pass a breakpoint until a counter has a value. Test it here if the server cannot."""

        def count() -> int:
            return int.from_bytes(self.read(counter, 4), "little")

        if "ConditionalBreakpoints+" in self.features:
            # const32 counter; ref32; const32 wanted; equal; end
            self.request(f"Z0,{place:x},1;Xd,24{counter:08x}1924{wanted:08x}1327", "OK")
        else:
            self.request(f"Z0,{place:x},1", "OK")
        self.request("vCont;c", "T05")
        while count() != wanted:
            if "ConditionalBreakpoints+" in self.features:
                raise ValueError("the server stopped where the condition was false")
            self.request(f"z0,{place:x},1", "OK")
            self.step()
            self.request(f"Z0,{place:x},1", "OK")
            self.request("vCont;c", "T05")
        self.request(f"z0,{place:x},1", "OK")


@contextmanager
def serving(server: Words, program: Path) -> Iterator[tuple[Remote, int, int]]:
    """A connection to a new server, the process that was started, and the one that serves."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with started([*server, f"127.0.0.1:{port}", program]) as job:

        def connect() -> socket.socket | None:
            with suppress(ConnectionRefusedError):
                return socket.create_connection(("127.0.0.1", port), PATIENCE)
            return None

        with until("the server to listen", connect) as link:
            remote = Remote(link)
            yield remote, job.process.pid, job.debugger


def measure(server: Words, program: Path, symbols: dict[str, int]) -> dict[str, float]:
    """The server's CPU time for each kind of work, and its peak memory."""
    with serving(server, program) as (remote, first, pid):

        def spent(work: Callable[[], object]) -> float:
            start = cpu_ms(pid)
            work()
            return cpu_ms(pid) - start

        costs = {"start": sum(map(cpu_ms, {first, pid}))}
        remote.request(f"Z0,{symbols['filled']:x},1", "OK")
        remote.request("vCont;c", "T05")
        remote.request(f"z0,{symbols['filled']:x},1", "OK")
        hits = spent(lambda: remote.run_until_count(symbols["tick"], symbols["count"], HITS))
        costs["condition"] = 1000 * hits / HITS
        costs["step"] = 1000 * sum(spent(remote.step) for _ in range(STEPS)) / STEPS
        costs["read"] = spent(lambda: remote.read_block(symbols["block"]))
        costs["memory"] = peak_mib(pid)
        return costs


def beside_other_servers() -> Iterator[Row]:
    """Medians of rounds in which the servers take turns."""
    program = build("clang-22", HERE / "loop.c", "-g", "-no-pie")
    listing = subprocess.check_output(["nm", "--defined-only", program], text=True)
    symbols = {name: int(at, 16) for at, _, name in map(str.split, listing.splitlines())}
    rounds = [
        {name: measure(server, program, symbols) for name, server in SERVERS.items()}
        for _ in range(ROUNDS)
    ]

    def median(server: str, work: str) -> float:
        return statistics.median(each[server][work] for each in rounds)

    for work, name, unit in [
        ("step", "Host: step an instruction", "server µs"),
        ("condition", "Host: pass a false condition", "server µs"),
        ("read", "Host: read 64 MiB", "server ms"),
        ("start", "Host: start to first stop", "server ms"),
    ]:
        for peer in "gdbserver", "lldb-server":
            goal = 2 if (work, peer) == ("condition", "gdbserver") else 1
            yield Row(name, unit, median("wavestub", work), peer, median(peer, work), goal)
    yield Row("Peak memory, host only", "MiB", median("wavestub", "memory"), most_excess=10)
