"""Native GPU commands for lldb 19 or later, over wavestub's monitor commands.

Save this as a .py file and `command script import` it, for instance from ~/.lldbinit.
"""

from __future__ import annotations

import json
import re
import shlex
from typing import Any

import lldb

# A wave's thread id is this plus its number.
FIRST_WAVE = 10_000_000
LONGEST_WORD = 4096


class CommandError(Exception):
    """A command cannot be carried out."""


class Command:
    """What the commands share. Each has `run`, which returns the text to print."""

    prefix = ""

    def __init__(self, debugger: lldb.SBDebugger, _namespace: object) -> None:
        """Remember the debugger."""
        self.debugger = debugger
        self.words: list[str] = []

    def __call__(
        self,
        _debugger: lldb.SBDebugger,
        arguments: lldb.SBStructuredData,
        _context: lldb.SBExecutionContext,
        result: lldb.SBCommandReturnObject,
    ) -> None:
        """Run the command for lldb."""
        items = map(arguments.GetItemAtIndex, range(arguments.GetSize()))
        self.words = [item.GetStringValue(LONGEST_WORD) for item in items]
        try:
            result.AppendMessage(self.run(" ".join(self.words)).rstrip("\n"))
        except CommandError as error:
            result.SetError(str(error))

    def get_short_help(self) -> str:
        """Return what `help` shows."""
        return self.__doc__ or ""

    def get_options_definition(self) -> dict[str, Any]:
        """Return no options, so that lldb passes every word on."""
        return {}

    def get_args_definition(self) -> list[list[dict[str, Any]]]:
        """Return that any number of words will do."""
        return [[{"arg_type": lldb.eArgTypeValue, "repeat": "star"}]]

    def handle_argument_completion(
        self, words: list[str], position: int, cursor: int
    ) -> dict[str, Any] | None:
        """Offer the words that the daemon takes next."""
        before, partial = words[:position], "".join(words[position : position + 1])[:cursor]
        try:
            choices = self.monitor(f"complete {self.prefix} {' '.join(before)}").split()
        except CommandError:
            return None
        return {"values": [choice for choice in choices if choice.startswith(partial)]}

    def run(self, argument: str) -> str:
        """Forward the command to the daemon."""
        words = f"{self.prefix} {argument}".split()
        if words[:1] == ["focus"] and not {"--help", "-h", "--json"} & set(words):
            return self.focus(" ".join(words[1:]))
        self.share_selection()
        return self.monitor(f"{self.prefix} {argument}")

    def execute(self, command: str) -> str:
        """Run one of lldb's commands, and return what it prints."""
        result = lldb.SBCommandReturnObject()
        context = lldb.SBExecutionContext(self.thread().GetSelectedFrame())
        self.debugger.GetCommandInterpreter().HandleCommand(command, context, result)
        if not result.Succeeded():
            raise CommandError((result.GetError() or "failed").strip().removeprefix("error: "))
        return result.GetOutput() or ""

    def monitor(self, command: str) -> str:
        """Run a monitor command, and return what it prints."""
        text = self.execute(f"process plugin packet monitor {command}").rpartition("  packet: ")[0]
        if text.startswith("error: "):
            raise CommandError(text.removeprefix("error: ").rstrip())
        return text

    def ask(self, command: str) -> dict[str, Any]:
        """Run a monitor command, and return its JSON."""
        answer: dict[str, Any] = json.loads(self.monitor(f"{command} --json"))
        if "error" in answer:
            raise CommandError(answer["error"])
        return answer

    def process(self) -> lldb.SBProcess:
        """Return the selected process."""
        return self.debugger.GetSelectedTarget().GetProcess()

    def thread(self) -> lldb.SBThread:
        """Return the selected thread."""
        return self.process().GetSelectedThread()

    def wave(self) -> int:
        """Return the selected wave's number, which is negative for a host thread."""
        return self.thread().GetThreadID() - FIRST_WAVE

    def share_selection(self) -> bool:
        """Tell the daemon which wave is selected, and return whether one is."""
        if self.wave() > 0:
            self.monitor(f"focus wave {self.wave()}")
        return self.wave() > 0

    def select_lane(self, lane: int) -> None:
        """Move to a lane, and stay in the selected frame."""
        level = self.thread().GetSelectedFrame().GetFrameID()
        self.thread().SetSelectedFrame(0)
        self.execute(f"register write lane {lane}")
        self.thread().SetSelectedFrame(level)

    def focus(self, words: str) -> str:
        """Move the daemon's focus, and lldb with it."""
        self.share_selection()
        found = self.ask(f"focus {words}")
        if found["needs_stop"]:
            # lldb learns of threads only at a stop, which the daemon gives without running any.
            was_asynchronous = self.debugger.GetAsync()
            self.debugger.SetAsync(False)
            self.process().Continue()
            self.debugger.SetAsync(was_asynchronous)
        self.process().SetSelectedThreadByID(found["thread_id"])
        self.select_lane(found["lane"])
        return f"[{self.monitor('focus').strip()}]\n{self.execute('frame select')}"


class Gpu(Command):
    """Run a monitor command of wavestub; `gpu help` lists them."""


class Info(Command):
    """List agents, queues, dispatches, workgroups, waves, lanes, registers and more."""

    prefix = "info"

    def run(self, argument: str) -> str:
        """Show a host thread's own registers, and forward all else."""
        if argument == "registers" and self.wave() < 0:
            return self.execute("register read")
        return super().run(argument)


class Lane(Command):
    """Show or select a lane: lane [NUMBER], or lane apply all|active|LANES COMMAND."""

    def handle_argument_completion(
        self, words: list[str], position: int, cursor: int
    ) -> dict[str, Any] | None:
        """Offer the fixed words."""
        partial = "".join(words[position : position + 1])[:cursor]
        choices = {0: ["apply"], 1: ["all", "active"]}.get(position, [])
        return {"values": [choice for choice in choices if choice.startswith(partial)]}

    def run(self, argument: str) -> str:
        """Run the command."""
        if not self.share_selection():
            message = "the selected thread is not a wave"
            raise CommandError(message)
        verb, *rest = argument.split(maxsplit=2) or [""]
        if verb == "apply" and rest[1:]:
            return self.apply(*rest)
        if verb == "apply":
            raise CommandError(self.get_short_help())
        return self.focus(f"wave {self.wave()} lane {verb}") if verb else self.monitor("focus")

    def apply(self, which: str, command: str) -> str:
        """Run a command in each of some lanes."""
        states = "active" if which == "active" else "active,inactive"
        numbers = "*" if which in {"all", "active"} else which
        before, text = self.ask("focus")["lane"], ""
        for lane in self.ask(f"info lanes state {states} lane {numbers}")["lanes"]:
            self.select_lane(lane["lane"])
            text += f"Lane {lane['lane']} ({lane['state']}):\n"
            try:
                text += self.execute(command)
            except CommandError as error:
                text += f"{error}\n"
        self.select_lane(before)
        return text


class Disassemble(Command):
    """Disassemble, as amdgcn in a wave."""

    def run(self, argument: str) -> str:
        """Ask the daemon for the selected frame's function, and leave all else to lldb."""
        if argument or not self.share_selection():
            return self.execute(f"disassemble {argument}")
        return self.monitor(f"disassemble {self.thread().GetSelectedFrame().GetPC():#x}")


class Examine(Command):
    """Read memory as `memory read` does. In a wave, `x/i` shows amdgcn."""

    def get_options_definition(self) -> dict[str, Any]:
        """Return the common options of `memory read`."""
        letters = {"gdb-format": "G", "count": "c", "format": "f", "size": "s", "type": "t"}
        shared = {"value_type": lldb.eArgTypeValue, "help": "As for `memory read`"}
        return {name: {"short_option": letter} | shared for name, letter in letters.items()}

    def option_parsing_started(self) -> None:
        """Forget the last command's options."""
        self.options: dict[str, str] = {}

    def set_option_value(self, _context: object, name: str, value: str) -> bool:
        """Keep an option."""
        self.options[name] = value
        return True

    def run(self, argument: str) -> str:
        """Ask the daemon for a wave's instructions, and leave all else to lldb."""
        count = re.fullmatch(r"(\d*)i", self.options.get("gdb-format", ""))
        if count and argument and self.share_selection():
            place = self.thread().GetSelectedFrame().EvaluateExpression(f"(long)({argument})")
            if place.GetError().Fail():
                raise CommandError(place.GetError().GetCString())
            address = place.GetValueAsUnsigned()
            return self.monitor(f"disassemble {address:#x} --count {count[1] or 1}")
        options = [word for name, value in self.options.items() for word in (f"--{name}", value)]
        return self.execute(f"memory read {shlex.join([*options, '--', *self.words])}")


class Until(Command):
    """Run the selected thread to a line of its file: until LINE."""

    def run(self, argument: str) -> str:
        """Use a breakpoint, since `thread until` needs a caller and a kernel has none."""
        if not argument.isdigit():
            raise CommandError(self.get_short_help())
        thread, target = self.thread(), self.debugger.GetSelectedTarget()
        if thread.GetSelectedFrame().GetFrameID() + 1 < thread.GetNumFrames():
            return self.execute(f"thread until {argument}")
        file = thread.GetSelectedFrame().GetLineEntry().GetFileSpec()
        point = target.BreakpointCreateByLocation(file, int(argument))
        point.SetThreadID(thread.GetThreadID())
        point.SetOneShot(True)
        if point.GetNumLocations() == 0:
            target.BreakpointDelete(point.GetID())
            message = f"line {argument} has no code"
            raise CommandError(message)
        return self.execute("process continue")


def __lldb_init_module(debugger: lldb.SBDebugger, _namespace: object) -> None:
    """Add everything to lldb."""
    # Until GPU code loads, a breakpoint on one of its lines would slide into host code.
    debugger.HandleCommand("settings set target.move-to-nearest-code false")
    for alias in ("di", "dis", "x"):
        debugger.HandleCommand(f"command unalias {alias}")
    commands = {"gpu": Gpu, "info": Info, "lane": Lane, "until": Until, "x": Examine}
    for name, command in (commands | {"di": Disassemble, "dis": Disassemble}).items():
        # Only a parsed command can complete its words.
        debugger.HandleCommand(f"command script add -o -p -c {__name__}.{command.__name__} {name}")
