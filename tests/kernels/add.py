"""A Triton kernel for launcher.hip."""

import triton
import triton.language as tl


@triton.jit
def add(a, b, out, count):
    """Add two vectors, 64 elements to a workgroup."""
    offsets = tl.program_id(0) * 64 + tl.arange(0, 64)
    inside = offsets < count
    x = tl.load(a + offsets, mask=inside)
    y = tl.load(b + offsets, mask=inside)
    tl.store(out + offsets, x + y, mask=inside)
