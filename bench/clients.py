"""Real gdb and lldb, connected to a server through a relay that counts their packets."""

import re
import selectors
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass
from pathlib import Path

from bench.rig import WAVESTUB, Job, Words, cpu_ms, started, until

GDB = ["gdb", "-nx", "-q", "-iex", "set prompt"]


@dataclass
class Cost:
    """What a piece of work took. The simulator's time is in none of it."""

    server_ms: float = 0
    client_ms: float = 0
    packets: float = 0
    requests: float = 0
    suspensions: float = 0
    bytes: float = 0

    @property
    def total_ms(self) -> float:
        """The CPU time of the server and the client."""
        return self.server_ms + self.client_ms

    def since(self, start: "Cost", rounds: int) -> "Cost":
        """The cost of each round between two readings."""
        pairs = zip(astuple(self), astuple(start), strict=True)
        return Cost(*((now - then) / rounds for now, then in pairs))


class Relay(threading.Thread):
    """Carries one connection to a port on the loopback address."""

    def __init__(self, port: int) -> None:
        super().__init__(daemon=True)
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.server_port = port
        #: The client's packets. It waits for the answer to each, so each is a round trip.
        self.packets = 0
        #: In both directions.
        self.bytes = 0
        self.start()

    def run(self) -> None:
        """Copy both ways until either side closes."""
        client, _ = self.listener.accept()
        server = socket.create_connection(("127.0.0.1", self.server_port))
        with self.listener, client, server, selectors.PollSelector() as ends, suppress(OSError):
            for source, sink in (client, server), (server, client):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                ends.register(source, selectors.EVENT_READ, (source, sink))
            while True:
                source, sink = ends.select()[0][0].data
                if not (data := source.recv(1 << 20)):
                    return
                self.packets += data.count(b"$") if source is client else 0
                self.bytes += len(data)
                sink.sendall(data)


class Session:
    """A client that is connected to a server."""

    def __init__(self, is_gdb: bool, client: Job, server: Job) -> None:
        self.is_gdb = is_gdb
        self.client = client
        self.server = server
        self.relay = Relay(int(server.wait_for(r"Listening on port (\d+)\D")[1]))
        self.answer_start = 0
        if not is_gdb:
            self.command("script lldb.debugger.SetAsync(False)")
        port = self.relay.listener.getsockname()[1]
        self.command(f"{'target remote' if is_gdb else 'gdb-remote'} localhost:{port}")

    def send(self, command: str) -> None:
        """Type a command, and do not wait."""
        self.answer_start = len(self.client.output())
        done = r"echo <done>\n" if self.is_gdb else "script print('<done>', flush=True)"
        self.client.write(f"{command}\n{done}")

    def answer(self, expected: str = "") -> str:
        """Wait for the end of the command, whose output must match `expected`."""
        text = self.client.wait_for(r"(?s)\A(.*?)<done>\n", self.answer_start)[1]
        if not re.search(expected, text):
            raise ValueError(f"expected {expected!r} in:\n{text}")
        return text

    def command(self, command: str, expected: str = "") -> str:
        """Type a command, and wait for its output."""
        self.send(command)
        return self.answer(expected)

    def run_to(self, place: str) -> None:
        """Continue to a breakpoint, and delete it."""
        self.command(f"b {place}")
        self.command("continue", r"Breakpoint \d|stop reason = breakpoint")
        self.command("delete" if self.is_gdb else "breakpoint delete -f")

    def resume_and_interrupt(self) -> None:
        """In gdb, continue and press Ctrl-C once the queues run."""
        before = self.server.requests("ResumeQueues")
        self.send("continue")
        until("the queues to resume", lambda: self.server.requests("ResumeQueues") > before)
        self.client.process.send_signal(signal.SIGINT)
        self.answer("SIGINT")

    def spent(self) -> Cost:
        """The meters' readings."""
        return Cost(
            cpu_ms(self.server.debugger),
            cpu_ms(self.client.debugger),
            self.relay.packets,
            self.server.requests(),
            self.server.requests("SuspendQueues"),
            self.relay.bytes,
        )

    def measure(self, work: Callable[[], object], rounds: int = 1) -> Cost:
        """The mean cost of `work`."""
        start = self.spent()
        for _ in range(rounds):
            work()
        return self.spent().since(start, rounds)


@contextmanager
def debug(
    client: str,
    node: Words,
    program: Path,
    *arguments: object,
    server: str | Path = WAVESTUB,
    sysroot: str = "/",
) -> Iterator[Session]:
    """Debug a program on a node with "gdb" or "lldb". It stands at its first instruction."""
    is_gdb = client == "gdb"
    gdb = [*GDB, "-iex", f"set sysroot {sysroot}"]
    lldb = ["lldb-22", "--no-lldbinit", "--no-use-colors"]
    with (
        started([*node, server, "localhost:0", program, *map(str, arguments)]) as serving,
        started([*(gdb if is_gdb else lldb), program]) as typing,
    ):
        yield Session(is_gdb, typing, serving)
