#!/usr/bin/env python3
"""Print one generation's opcode table, by asking LLVM's disassembler about every opcode.

Usage: generate.py GENERATION > gfxGENERATION.txt
"""

import re
import struct
import subprocess
import sys
from typing import NamedTuple

# One processor of each family, in the order of the crate's `Family`.
PROCESSORS = {
    9: ["gfx900", "gfx906", "gfx908", "gfx90a", "gfx942", "gfx950"],
    10: ["gfx1012", "gfx1030"],
    11: ["gfx1100", "gfx1150"],
    12: ["gfx1200", "gfx1250"],
}
S_NOP = 0xBF800000
V0 = 0x100
INSTRUCTION = re.compile(r"^\s*(?:.*:: )?(\w+).*encoding: \[(.*)\]", re.MULTILINE)


class Encoding(NamedTuple):
    """Where an encoding keeps its opcode, and operand fields of which some are valid."""

    name: str
    base: int
    shift: int
    opcodes: int
    operands: list[tuple[int, ...]]


def encodings(generation: int) -> list[Encoding]:
    """List the encodings that compute kernels use."""
    none: list[tuple[int, ...]] = [(0,)]
    vector: list[tuple[int, ...]] = [(0,), (V0,)]
    sources = [0, V0, V0 | V0 << 9, V0 | V0 << 9 | V0 << 18, V0 << 9]
    sources += [V0 | 0x80 << 9, V0 | 0x80 << 9 | 0x80 << 18, 0x80 << 9]
    vop3: list[tuple[int, ...]] = [(dst, word) for word in sources for dst in (0, 0x7E)]
    vop3p: list[tuple[int, ...]] = [
        (low, word | high)
        for word in sources
        for low, high in ((0, 0), (1 << 14, 3 << 27), (1 << 15, 0))
    ]
    old = generation == 9
    packed_opcodes = 0x100 if generation == 12 else 0x80
    global_data_share = 1 << (16 if old else 17)
    table = [
        Encoding("sop2", 0x80000000, 23, 0x60, none),
        Encoding("sopk", 0xB0000000, 23, 0x1D, none),
        Encoding("sop1", 0xBE800000, 8, 0x100, [(0,), (0x80,), (0x7D,)]),
        Encoding("sopc", 0xBF000000, 16, 0x80, none),
        Encoding("sopp", 0xBF800000, 16, 0x80, none),
        Encoding("vop2", 0, 25, 0x3E, [*vector, (V0, S_NOP)]),
        Encoding("vop1", 0x7E000000, 9, 0x100, vector),
        Encoding("vopc", 0x7C000000, 17, 0x100, vector),
        Encoding("vop3", 0xD0000000 if old else 0xD4000000, 16, 0x380 if old else 0x400, vop3),
        Encoding("vop3p", 0xD3800000 if old else 0xCC000000, 16, packed_opcodes, vop3p),
        Encoding("ds", 0xD8000000, 17 if old else 18, 0x100, [(0, 0), (global_data_share, 0)]),
    ]
    if generation >= 11:
        # The second half has more opcodes, so the first is always a v_dual_mov_b32.
        table.append(Encoding("vopd", 0xCA000000, 17, 0x20, [(V0, V0 + 1)]))
    if generation == 12:
        returning: list[tuple[int, ...]] = [(0x7C, 0, 0), (0x7C, 1 << 20, 0), (0, 0, 0)]
        return [
            *table,
            # Each half has opcodes of its own, and is probed beside a v_dual_mov_b32.
            Encoding("vopd3y", 0xCF200000, 12, 0x40, [(V0, V0 + 2, 2 << 24)]),
            Encoding("vopd3", 0xCF008000, 18, 0x40, [(V0, V0 + 2, 2 << 24)]),
            Encoding("smem", 0xF4000000, 13, 0x40, [(0, 0)]),
            Encoding("flat", 0xEC000000, 14, 0x100, returning),
            Encoding("scratch", 0xED000000, 14, 0x100, returning),
            Encoding("global", 0xEE000000, 14, 0x100, returning),
            Encoding("mubuf", 0xC4000000, 14, 0x80, [(0, 1 << 23, 0), (0, 0, 0)]),
        ]
    segment = 16 if generation == 11 else 14
    off = {9: 0x7F, 10: 0x7D, 11: 0x7C}[generation] << 16
    flat: list[tuple[int, ...]] = [(0, 0), (0, off)]
    return [
        *table,
        Encoding("smem", 0xC0000000 if old else 0xF4000000, 18, 0x100, [(0, 0)]),
        Encoding("flat", 0xDC000000, 18, 0x80, flat),
        Encoding("scratch", 0xDC000000 | 1 << segment, 18, 0x80, flat),
        Encoding("global", 0xDC000000 | 2 << segment, 18, 0x80, flat),
        Encoding("mubuf", 0xE0000000, 18, 0x80, [(0, 0)]),
    ]


def mnemonics(processor: str, encoding: Encoding) -> dict[int, str]:
    """Disassemble each opcode with each choice of operands, and keep what LLVM accepts."""
    lines = []
    for opcode in range(encoding.opcodes):
        for first, *rest in encoding.operands:
            words = [encoding.base | opcode << encoding.shift | first, *rest, S_NOP]
            probe = struct.pack(f"<{len(words)}I", *words)
            lines.append(f"[{' '.join(hex(byte) for byte in probe)}]")
    command = ["llvm-mc-22", "-triple=amdgcn-amd-amdhsa", f"-mcpu={processor}"]
    text = subprocess.run(
        [*command, "--disassemble", "--show-encoding"],
        input="\n".join(lines),
        capture_output=True,
        text=True,
        check=False,  # It fails if any probe is invalid.
    ).stdout
    found: dict[int, str] = {}
    if encoding.name == "vopd3":
        text = re.sub(r"::.*;", ";", text)  # Keep the first half.
    for name, listed in INSTRUCTION.findall(text):
        word = int.from_bytes(bytes(int(b, 16) for b in listed.split(",")[:4]), "little")
        opcode = (word >> encoding.shift) - (encoding.base >> encoding.shift)
        padding = word == S_NOP and encoding.name != "sopp"
        if 0 <= opcode < encoding.opcodes and not padding:
            found.setdefault(opcode, re.sub(r"_e(32|64)$", "", name))
    return found


def main() -> None:
    """Print a row for each opcode: encoding, number, mnemonic, and families unless all."""
    generation = int(sys.argv[1])
    processors = PROCESSORS[generation]
    print(f"# Made by `generate.py {generation}`. Columns: encoding, opcode, mnemonic, families.")
    print("# A row without families holds for all. VOP3 forms of short opcodes are implied.")
    short: set[str] = set()
    for encoding in encodings(generation):
        rows: dict[tuple[int, str], list[str]] = {}
        for processor in processors:
            for row in mnemonics(processor, encoding).items():
                rows.setdefault(row, []).append(processor)
        for (opcode, name), having in sorted(rows.items()):
            if encoding.name in ("vop1", "vop2", "vopc"):
                short.add(name)
            elif encoding.name == "vop3" and name in short and opcode < promoted(generation):
                continue
            print(encoding.name, opcode, name, *([] if having == processors else having))


def promoted(generation: int) -> int:
    """Give the number of VOP3 opcodes that are forms of VOPC, VOP2 and VOP1."""
    return 0x1C0 if generation == 9 else 0x200


if __name__ == "__main__":
    main()
