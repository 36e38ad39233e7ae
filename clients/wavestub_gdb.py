"""Native GPU commands for gdb 13 or later, over wavestub's monitor commands.

Save this as a .py file and `source` it, for instance from ~/.gdbinit.
"""

from __future__ import annotations

import json
from typing import Any

import gdb
import gdb.disassembler

# A wave's thread id is this plus its number.
FIRST_WAVE = 10_000_000
PAGE = 4096
TOPICS = "agents queues dispatches workgroups waves lanes code-objects address-spaces"
HOST_REGISTERS = (
    "rax rbx rcx rdx rsi rdi rbp rsp r8 r9 r10 r11 r12 r13 r14 r15 rip eflags cs ss ds es fs gs"
)


def monitor(command: str) -> str:
    """Run a monitor command, and return what it prints."""
    text: str = gdb.execute(f"monitor {command}", to_string=True)
    if text.startswith("error: "):
        raise gdb.GdbError(text[len("error: ") :].rstrip())
    return text


def ask(command: str) -> dict[str, Any]:
    """Run a monitor command, and return its JSON."""
    answer: dict[str, Any] = json.loads(monitor(f"{command} --json"))
    if "error" in answer:
        raise gdb.GdbError(answer["error"])
    return answer


def share_selection() -> bool:
    """Tell the daemon which wave is selected, and return whether one is."""
    thread = gdb.selected_thread()
    if thread is None or thread.ptid[1] < FIRST_WAVE:
        return False
    monitor(f"focus wave {thread.ptid[1] - FIRST_WAVE}")
    return True


def require_wave() -> None:
    """Like share_selection, but a host thread is an error."""
    if not share_selection():
        message = "The selected thread is not a wave."
        raise gdb.GdbError(message)


def select_lane(lane: int) -> None:
    """Move to a lane, and stay in the selected frame."""
    level = gdb.selected_frame().level()
    gdb.execute("frame 0", to_string=True)
    gdb.execute(f"set var $lane = {lane}")
    gdb.execute(f"frame {level}", to_string=True)


def focus(words: str) -> None:
    """Move the daemon's focus, and gdb with it."""
    share_selection()
    found = ask(f"focus {words}")
    if found["thread_id"] != gdb.selected_thread().ptid[1]:
        # Listing the threads makes gdb ask for them.
        threads = gdb.selected_inferior().threads()
        next(thread for thread in threads if thread.ptid[1] == found["thread_id"]).switch()
    select_lane(found["lane"])
    gdb.write(f"[{monitor('focus').strip()}]\n")
    gdb.execute("frame")


class Forward(gdb.Command):
    """Run a monitor command of wavestub; `gpu help` lists them."""

    def __init__(self, name: str, prefix: str) -> None:
        """Make `name` stand for `monitor PREFIX`."""
        if prefix:
            self.__doc__ = f"Run `monitor {prefix}`; add --help for its filters."
        self.prefix = prefix
        super().__init__(name, gdb.COMMAND_STATUS)

    def invoke(self, argument: str, _from_tty: bool) -> None:
        """Run the command."""
        self.dont_repeat()
        words = f"{self.prefix} {argument}".split()
        if words[:1] == ["focus"] and not {"--help", "-h", "--json"} & set(words):
            focus(" ".join(words[1:]))
        else:
            share_selection()
            gdb.write(monitor(f"{self.prefix} {argument}"))

    def complete(self, text: str, word: str | None) -> list[str]:
        """Offer the words that the daemon takes next."""
        before, _, partial = text.rpartition(" ")
        # gdb takes a hyphen for the start of a new word.
        known = len(partial) - len(word or "")
        choices = monitor(f"complete {self.prefix} {before}").split()
        return [choice[known:] for choice in choices if choice.startswith(partial)]


class Lane(gdb.Command):
    """Show the lane in focus, or select another.

    Usage: lane [NUMBER]
    """

    def __init__(self) -> None:
        """Add the command."""
        super().__init__("lane", gdb.COMMAND_STATUS, prefix=True)

    def invoke(self, argument: str, _from_tty: bool) -> None:
        """Run the command."""
        require_wave()
        if not argument:
            gdb.write(monitor("focus"))
            return
        wave = gdb.selected_thread().ptid[1] - FIRST_WAVE
        focus(f"wave {wave} lane {int(gdb.parse_and_eval(argument))}")


class LaneApply(gdb.Command):
    """Run a command in lanes of the selected wave.

    Usage: lane apply all|active|LANES COMMAND
    LANES is a list such as 0-3,7.
    """

    def __init__(self) -> None:
        """Add the command."""
        super().__init__("lane apply", gdb.COMMAND_STATUS, gdb.COMPLETE_COMMAND)

    def invoke(self, argument: str, _from_tty: bool) -> None:
        """Run the command."""
        require_wave()
        which, _, command = argument.partition(" ")
        if not command:
            message = "Usage: lane apply all|active|LANES COMMAND"
            raise gdb.GdbError(message)
        states = "active" if which == "active" else "active,inactive"
        numbers = "*" if which in {"all", "active"} else which
        lanes = ask(f"info lanes state {states} lane {numbers}")["lanes"]
        before = ask("focus")["lane"]
        try:
            for lane in lanes:
                select_lane(lane["lane"])
                gdb.write(f"Lane {lane['lane']} ({lane['state']}):\n")
                gdb.write(self.attempt(command))
        finally:
            select_lane(before)

    @staticmethod
    def attempt(command: str) -> str:
        """Return what a command prints, or its error."""
        try:
            return str(gdb.execute(command, to_string=True))
        except gdb.error as error:
            return f"{error}\n"


class Registers(gdb.Command):
    """List the registers that the selected thread has, or the named ones."""

    def __init__(self) -> None:
        """Replace gdb's own command, which lists both kinds for every thread."""
        super().__init__("info registers", gdb.COMMAND_STATUS)

    def invoke(self, argument: str, _from_tty: bool) -> None:
        """Run the command."""
        if argument or not is_wavestub():
            gdb.execute(f"info all-registers {argument or 'general'}")
        elif share_selection():
            gdb.write(monitor("info registers"))
        else:
            gdb.execute(f"info all-registers {HOST_REGISTERS}")


def is_wavestub() -> bool:
    """Return whether gdb is connected to a wavestub that has a GPU."""
    inferior = gdb.selected_inferior()
    return inferior.architecture().registers().find("wave_pc") is not None


class Amdgcn(gdb.disassembler.Disassembler):
    """Gives gdb the real instructions wherever it sees stand-ins."""

    def __init__(self) -> None:
        """Start with nothing known."""
        super().__init__("wavestub")
        self.known: dict[int, dict[str, Any]] = {}
        self.host_pages: set[int] = set()

    def forget(self, _event: object) -> None:
        """Drop what is known, since code has come or gone."""
        self.known.clear()
        self.host_pages.clear()

    def __call__(
        self, info: gdb.disassembler.DisassembleInfo
    ) -> gdb.disassembler.DisassemblerResult | None:
        """Return the instruction at an address; None leaves it to gdb."""
        address = info.address
        if address not in self.known and address // PAGE not in self.host_pages and is_wavestub():
            try:
                rows = ask(f"disassemble {address:#x} --count 256")["instructions"]
                self.known.update({int(row["address"], 16): row for row in rows})
            except gdb.GdbError as error:
                if "no GPU code" in str(error):
                    self.host_pages.add(address // PAGE)
            except gdb.error:
                # The target is running, so gdb cannot ask.
                return None
        row = self.known.get(address)
        if row is None:
            return None
        return gdb.disassembler.DisassemblerResult(len(row["bytes"]) // 2, row["text"])


def install() -> None:
    """Add everything to gdb."""
    Forward("gpu", "")
    for topic in TOPICS.split():
        Forward(f"info {topic}", f"info {topic}")
    Lane()
    LaneApply()
    Registers()
    disassembler = Amdgcn()
    gdb.disassembler.register_disassembler(disassembler, "i386:x86-64")
    gdb.events.new_objfile.connect(disassembler.forget)
    gdb.events.free_objfile.connect(disassembler.forget)


install()
