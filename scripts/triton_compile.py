"""Compile a Triton kernel to a code object with no GPU, for workgroups of one wave."""

import argparse
import runpy
from pathlib import Path

import triton  # type: ignore[import-not-found]
from triton.backends.compiler import GPUTarget  # type: ignore[import-not-found]
from triton.compiler import ASTSource  # type: ignore[import-not-found]


def main() -> None:
    """Parse the command line and compile."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a file with a kernel of the same name")
    parser.add_argument("--offload-arch", required=True)
    parser.add_argument("--signature", required=True, help="argument types, as in '*fp32,i32'")
    parser.add_argument("-o", dest="output", type=Path, required=True)
    parser.add_argument("-g", action="store_true", help="ignored: there is always a line table")
    parser.add_argument("-O", help="ignored: Triton always optimises")
    options = parser.parse_args()

    kernel = runpy.run_path(str(options.source.resolve()))[options.source.stem]
    signature = dict(zip(kernel.arg_names, options.signature.split(","), strict=True))
    lanes = 64 if options.offload_arch.startswith("gfx9") else 32
    compiled = triton.compile(
        ASTSource(kernel, signature),
        target=GPUTarget("hip", options.offload_arch, lanes),
        options={"num_warps": 1},
    )
    options.output.write_bytes(compiled.asm["hsaco"])


if __name__ == "__main__":
    main()
