"""Run scripts/hipcc with AMD's optimiser and code generator in place of upstream's.

clang's driver plans the build as usual. Each job that would compile for a GPU emits unoptimised IR
instead, which is given the debug expressions of AMD's front end and goes to AMD's LLVM library.
"""

import argparse
import ctypes
import os
import re
import shlex
import subprocess
import sys
import tempfile
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path

TRIPLE = "amdgcn-amd-amdhsa"
RELOC_PIC = 2
OBJECT_FILE = 1

# Attributes and target features that are newer than AMD's fork.
UPSTREAM_ONLY = re.compile(r" nocreateundeforpoison|,\+(?:cube|cvt-[\w-]+|lerp|q?sad)-insts?\b")
ALLOCA = re.compile(r"\s*(%\S+) = alloca (.+?)(?:, i\d+ \S+)?, align \d+")
PARAMETER = re.compile(r"(?:byref|byval|sret)\((.+?)\)[^,%]*(%[\w.]+)")
DECLARE = re.compile(
    r"(\s*#dbg_declare\((ptr[^%]*) (%\S+), !\d+, )!DIExpression\((.*?)\)(, !\d+\))"
)
GLOBAL = re.compile(r"@\S+ = .*?addrspace\((\d)\) .*?(?:global|constant) (.*), !dbg (!\d+)")
GLOBAL_EXPRESSION = re.compile(r"((!\d+) = !DIGlobalVariableExpression\(var: !\d+, expr: ).*\)")


class BuildError(Exception):
    """AMD's library refused a step."""


def leading_type(text: str) -> str:
    """Return the IR type with which `text` starts."""
    depth = 0
    for index, character in enumerate(text):
        depth += (character in "[{<(") - (character in "]}>)")
        if character in " ," and depth == 0 and not text.startswith(" addrspace", index):
            return text[:index]
    return text


def points_to(pointer: str, *pointees: str) -> str:
    """Return AMD's expression for a variable behind its argument, by way of these types."""
    steps = "".join(f", DIOpDeref({pointee})" for pointee in pointees)
    return f"!DIExpression(DIOpArg(0, {pointer}){steps})"


def in_amd_dialect(ir: str) -> str:
    """Rewrite clang 22's textual IR as AMD's front end would have written it."""
    ir = UPSTREAM_ONLY.sub("", ir).replace("dwarfAddressSpace:", "addressSpace:")
    types: dict[str, str] = {}
    global_expressions: dict[str, str] = {}
    lines = []
    for line in ir.splitlines():
        rewritten = line
        if line.startswith("define "):
            types = {name: pointee for pointee, name in PARAMETER.findall(line)}
        elif found := ALLOCA.match(line):
            types[found[1]] = found[2]
        elif found := DECLARE.match(line):
            start, pointer, name, operations, end = found.groups()
            indirect = operations.endswith("DW_OP_deref")
            pointees = ["ptr addrspace(5)", "i8"] if indirect else [types.get(name, "i8")]
            rewritten = start + points_to(pointer, *pointees) + end
        elif found := GLOBAL.match(line):
            pointer = f"ptr addrspace({found[1]})"
            global_expressions[found[3]] = points_to(pointer, leading_type(found[2]))
        elif (found := GLOBAL_EXPRESSION.match(line)) and found[2] in global_expressions:
            rewritten = f"{found[1]}{global_expressions[found[2]]})"
        lines.append(rewritten)
    return "\n".join(lines)


class Llvm:
    """The C interface of AMD's LLVM."""

    def __init__(self, library: Path) -> None:
        """Load the library and set its options as AMD's driver does for a debug build."""
        # ctypes would bind every symbol at once, and ROCm 10's names compressors that we lack.
        dlopen = ctypes.CDLL(None).dlopen
        dlopen.restype = c_void_p
        self.library = ctypes.CDLL(str(library), handle=dlopen(bytes(library), os.RTLD_LAZY))
        for part in ("TargetInfo", "Target", "TargetMC", "AsmPrinter", "AsmParser"):
            self.call(f"InitializeAMDGPU{part}")
        options = (c_char_p * 2)(b"hipcc-amd", b"-amdgpu-spill-cfi-saved-regs")
        self.call("ParseCommandLineOptions", len(options), options, None)

    def call(self, name: str, *arguments: object) -> c_void_p:
        """Call a function that returns a pointer or nothing."""
        function = self.library[f"LLVM{name}"]
        function.restype = c_void_p
        return c_void_p(function(*arguments))

    def check(self, name: str, *arguments: object) -> None:
        """Call a function that reports failure through its last argument."""
        function = self.library[f"LLVM{name}"]
        function.restype = c_int
        message = c_char_p()
        if function(*arguments, byref(message)):
            raise BuildError((message.value or b"").decode())

    def compile(self, ir: str, cpu: str, features: str, level: int, output: Path) -> None:
        """Optimise `ir` and write it as a relocatable object."""
        text = ir.encode()
        buffer = self.call("CreateMemoryBufferWithMemoryRangeCopy", text, c_size_t(len(text)), b"")
        module, target = c_void_p(), c_void_p()
        self.check("ParseIRInContext", self.call("ContextCreate"), buffer, byref(module))
        self.check("GetTargetFromTriple", TRIPLE.encode(), byref(target))
        names = (name.encode() for name in (TRIPLE, cpu, features))
        machine = self.call("CreateTargetMachine", target, *names, level, RELOC_PIC, 0)
        self.call("SetModuleDataLayout", module, self.call("CreateTargetDataLayout", machine))
        passes = f"default<O{level}>".encode()
        options = self.call("CreatePassBuilderOptions")
        if error := self.call("RunPasses", module, passes, machine, options):
            raise BuildError(ctypes.string_at(self.call("GetErrorMessage", error)).decode())
        self.check("TargetMachineEmitToFile", machine, module, bytes(output), OBJECT_FILE)


def values(job: list[str], flag: str) -> list[str]:
    """Return what follows each `flag` in a job's arguments."""
    return [job[index + 1] for index, argument in enumerate(job) if argument == flag]


def compile_for_gpu(llvm: Llvm, job: list[str]) -> None:
    """Do the work of one of clang's GPU jobs."""
    output = Path(values(job, "-o")[-1])
    front_end = ["-emit-llvm" if argument == "-emit-obj" else argument for argument in job]
    subprocess.run([*front_end, "-disable-llvm-passes"], check=True)
    level = next((flag[2:] for flag in reversed(job) if re.fullmatch("-O.", flag)), "0")
    llvm.compile(
        in_amd_dialect(output.read_text()),
        cpu=values(job, "-target-cpu")[-1],
        features=",".join(values(job, "-target-feature")),
        level=int(level) if level.isdigit() else 2,
        output=output,
    )


def build(library: Path, command: list[str], scratch: str) -> None:
    """Run the jobs that `command` plans, with their temporary files in `scratch`."""
    plan = subprocess.run(
        [*command, "--no-offload-new-driver", "-###"],
        env=os.environ | {"TMPDIR": scratch},
        capture_output=True,
        text=True,
        check=False,
    )
    if plan.returncode:
        raise BuildError(plan.stderr)
    llvm = Llvm(library)
    for job in (shlex.split(line) for line in plan.stderr.splitlines() if line.startswith(' "')):
        if values(job, "-triple") == [TRIPLE] and "-emit-obj" in job:
            compile_for_gpu(llvm, job)
        else:
            subprocess.run(job, check=True)


def main() -> None:
    """Parse the command line and build."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="AMD's LLVM library")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="scripts/hipcc and its arguments")
    options = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as scratch:
            build(options.library, options.command, scratch)
    except subprocess.CalledProcessError as error:
        sys.exit(error.returncode)
    except BuildError as error:
        sys.exit(f"hipcc-amd: {error}")


if __name__ == "__main__":
    main()
