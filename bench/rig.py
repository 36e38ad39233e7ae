"""Compiled samples, servers on wavesim, and meters of what they spend."""

import hashlib
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
Words = Sequence[str | Path]

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
TOOLCHAIN = (ROOT / ".toolchain").resolve()
BINARIES = Path(os.environ.get("WAVESTUB_BIN", ROOT / "target/release")).resolve()
WAVESTUB = BINARIES / "wavestub"
HIPCC = ROOT / "scripts/hipcc"
BUILT = ROOT / "target/bench"
#: The limit of each wait, in seconds.
PATIENCE = 600


def build(compiler: str | Path, source: Path, *flags: str) -> Path:
    """Compile a source, once for each content and command line."""
    key = hashlib.sha256(repr((compiler, flags, source.read_bytes())).encode()).hexdigest()
    output = BUILT / key[:16] / source.stem
    if not output.exists():
        output.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run([compiler, source, *flags, "-o", output], check=True)
    return output


def build_opencl(source: Path) -> Path:
    """Compile OpenCL C into a code object for gfx90a."""
    bitcode = TOOLCHAIN / "device-libs/lib/amdgcn/bitcode"
    flags = ["-O2", "-cl-std=CL2.0", "--target=amdgcn-amd-amdhsa", "-mcpu=gfx90a"]
    flags += ["-mcode-object-version=5", f"--rocm-device-lib-path={bitcode}"]
    return build("clang-22", source, *flags)


def line_of(source: Path, text: str) -> str:
    """FILE:LINE of the one line that holds `text`."""
    (number,) = (n for n, line in enumerate(source.read_text().splitlines(), 1) if text in line)
    return f"{source.name}:{number}"


def wavesim(gpus: str, *flags: str) -> list[str | Path]:
    """The start of a command that runs on these GPUs."""
    return [BINARIES / "wavesim", "--gpu", gpus, *flags, "--"]


def until(what: str, probe: Callable[[], T | None]) -> T:
    """Poll until `probe` gives a value."""
    deadline = time.monotonic() + PATIENCE
    while not (found := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"timed out waiting for {what}")
        time.sleep(0.002)
    return found


def cpu_ms(pid: int) -> float:
    """The user and system time of all of a process's threads, without its children."""
    # Linux's number for the scheduler's clock of a process, which clock_getcpuclockid gives.
    return time.clock_gettime_ns(~pid << 3 | 2) / 1e6


def peak_mib(pid: int) -> float:
    """The most resident memory that a process has had."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


class Job:
    """A command whose output is kept in a file."""

    def __init__(self, process: subprocess.Popen[bytes], log: Path) -> None:
        self.process = process
        self.log = log

    def output(self) -> str:
        """All that it has printed."""
        return self.log.read_text(errors="replace")

    def write(self, line: str) -> None:
        """Send a line to its input."""
        assert self.process.stdin
        self.process.stdin.write(f"{line}\n".encode())

    def wait_for(self, pattern: str, start: int = 0) -> re.Match[str]:
        """Wait for output, from character `start` on, that matches."""

        def probe() -> re.Match[str] | None:
            ended = self.process.poll() is not None
            found = re.search(pattern, self.output()[start:])
            if ended and not found:
                raise EOFError(f"the output ended before {pattern!r}")
            return found

        return until(pattern, probe)

    @property
    def debugger(self) -> int:
        """The process id of the command, past wavesim and the daemon's guardian."""
        pid = self.process.pid
        while Path(f"/proc/{pid}/comm").read_text() in ("wavesim\n", "wavestub\n"):
            pid = int(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()[0])
        return pid

    def requests(self, kind: str = "") -> int:
        """How many debug requests, of one kind or of any, wavesim has answered."""
        return self.output().count(f" wavesim::driver::debug] {kind}")


@contextmanager
def started(command: Words) -> Iterator[Job]:
    """Run a command, and afterwards kill it and all that it started."""
    environment = os.environ | {"WAVESIM_LOG": "wavesim::driver::debug=debug"}
    environment.pop("DEBUGINFOD_URLS", None)
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "wb") as log:
        process = subprocess.Popen(
            command,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            env=environment | {"TMPDIR": folder},
            start_new_session=True,
        )
        job = Job(process, Path(log.name))
        try:
            yield job
        except Exception as error:
            error.add_note(f"{' '.join(map(str, command))} said:\n{job.output()[-2000:]}")
            raise
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
