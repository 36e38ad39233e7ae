"""The share of planted bugs that `wavestub check --all` finds."""

import json
import random
import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.rig import BUILT, HERE, HIPCC, PATIENCE, WAVESTUB, build, wavesim
from bench.table import Row

SEED = 1
#: At most so many of each mutation are drawn.
MOST = 30
#: What each mutation replaces, and with what.
MUTATIONS = {
    "a dropped barrier": (r"__syncthreads\(\);", ""),
    "a dropped initialisation": (r"\w+(\[\w+\])+ = 0;|\(void\)hipMemset.*", ""),
    "a bound too wide by one": (" < ", " <= "),
    "a bound too narrow by one": (" < ", " + 1 < "),
}


@dataclass
class Mutant:
    """A part of the source with one change, or with none."""

    mutation: str
    part: int
    text: str
    #: The line that was changed, as it was.
    line: str = ""


def drawn(parts: list[str]) -> Iterator[Mutant]:
    """A seeded sample of the places at which each mutation applies."""
    generator = random.Random(SEED)
    for mutation, (pattern, new) in MUTATIONS.items():
        sites = [(n, site) for n, part in enumerate(parts) for site in re.finditer(pattern, part)]
        for number, site in generator.sample(sites, min(MOST, len(sites))):
            before, after = site.string[: site.start()], site.string[site.end() :]
            line = f"{before.splitlines()[-1]}[{site[0]}]{after.splitlines()[0]}".strip()
            yield Mutant(mutation, number, before + new + after, line)


def built(prelude: str, mutants: list[Mutant]) -> Path:
    """One program, whose argument is the number of the mutant to run."""
    spaces = "".join(f"namespace m{n} {{\n{it.text}}}\n" for n, it in enumerate(mutants))
    runs = ", ".join(f"m{n}::run" for n in range(len(mutants)))
    main = f"void (*runs[])() = {{{runs}}};\nint main(int, char **v) {{ runs[atoi(v[1])](); }}\n"
    BUILT.mkdir(parents=True, exist_ok=True)
    (source := BUILT / "mutants.hip").write_text(prelude + spaces + main)
    return build(HIPCC, source, "-O3", "-g", "-w")


def checked(program: Path, number: int) -> tuple[bool, str]:
    """Whether there is a finding, and what the program prints."""
    command = [*wavesim("gfx90a"), WAVESTUB, "check", "--all", "--json", program, str(number)]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=False)
    return json.loads(ended.stderr.splitlines()[-1])["summary"]["findings"] > 0, ended.stdout


def recall() -> Iterator[Row]:
    """Those that are missed are listed on standard error."""
    prelude, *parts = re.split(r"(?m)^(?=// Part:)", (HERE / "mutated.hip").read_text())
    mutants = [Mutant("", n, part) for n, part in enumerate(parts)] + list(drawn(parts))
    with ThreadPoolExecutor(2) as pool:
        outcomes = list(pool.map(partial(checked, built(prelude, mutants)), range(len(mutants))))
    if any(is_found for is_found, _ in outcomes[: len(parts)]):
        raise RuntimeError("a kernel with no planted bug has a finding")
    for mutation in MUTATIONS:
        own = [
            (it, *end) for it, end in zip(mutants, outcomes, strict=True) if it.mutation == mutation
        ]
        for it, is_found, printed in own:
            if not is_found:
                result = "same" if printed == outcomes[it.part][1] else "another"
                part = parts[it.part].splitlines()[0].removeprefix("// Part: ")
                print(f"missed {mutation} in {part}, {result} result: {it.line}", file=sys.stderr)
        found = sum(is_found for _, is_found, _ in own)
        yield Row(f"Plant {mutation}, {len(own)} times", "found", found)
