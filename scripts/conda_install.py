"""Install conda-forge packages in a folder, for scripts/setup."""

import argparse
import asyncio
import os
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def create(prefix: Path, specs: list[str], cache: Path, *, deps: bool) -> None:
    """Install what `specs` name in `prefix`, with or without their dependencies."""
    records = await solve(
        ["conda-forge"],
        specs,
        gateway=Gateway(cache_dir=cache / "index"),
        virtual_packages=VirtualPackage.detect(),
    )
    if not deps:
        names = {spec.partition("=")[0] for spec in specs}
        records = [record for record in records if record.name.normalized in names]
    await install(records, prefix, cache_dir=cache / "packages", show_progress=False)


def main() -> None:
    """Parse the command line and install."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--no-deps", action="store_true")
    parser.add_argument("prefix", type=Path)
    parser.add_argument("specs", nargs="+", metavar="NAME=VERSION")
    args = parser.parse_args()
    asyncio.run(create(args.prefix, args.specs, args.cache, deps=not args.no_deps))
    # rattler's threads outlive its calls, and one that enters Python during shutdown aborts it.
    os._exit(0)


if __name__ == "__main__":
    main()
