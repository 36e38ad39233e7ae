"""Triton: reads every second element. With an argument, the stride leads far out of the array."""

import ctypes
import os
import sys
from types import SimpleNamespace

# Triton asks PyTorch only whether there is a GPU, and for the current one and its stream.
sys.modules["torch"] = SimpleNamespace(
    Tensor=type("Tensor", (), {}),
    version=SimpleNamespace(hip="7"),
    cuda=SimpleNamespace(
        is_available=lambda: True,
        get_device_capability=None,
        current_device=lambda: 0,
        set_device=None,
        current_stream=lambda device: SimpleNamespace(cuda_stream=0),
    ),
)

import triton
import triton.language as tl

hip = ctypes.CDLL("libamdhip64.so.7")


class Tensor:
    """Integers in memory that both the host and the GPU reach."""

    dtype = tl.int32

    def __init__(self, values):
        self.address = ctypes.c_void_p()
        if hip.hipHostMalloc(ctypes.byref(self.address), 4 * len(values), 0):
            sys.exit("hipHostMalloc failed")
        self.values = (ctypes.c_int * len(values)).from_address(self.address.value)
        self.values[:] = values

    def data_ptr(self):
        return self.address.value


@triton.jit
def gather(values, out, stride):
    offsets = tl.arange(0, 64)
    found = tl.load(values + offsets.to(tl.int64) * stride)
    tl.store(out + offsets, found)


@triton.jit
def weigh(values, out, width):
    """A product of two tiles and a softmax of its rows, which go through LDS."""
    rows, columns = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :]
    at, inside = rows * width + columns, (rows < width) & (columns < width)
    tile = (tl.load(values + at, mask=inside, other=0) % 3).to(tl.float16)
    product = tl.dot(tile, tl.trans(tile))
    weights = tl.exp(product - tl.max(product, axis=1)[:, None])
    tl.store(out + at, (99 * weights / tl.sum(weights, axis=1)[:, None]).to(tl.int32), mask=inside)


if "MORE_WORK" in os.environ:
    weigh[(1,)](Tensor(range(900)), Tensor([0] * 900), 30, num_warps=4)
out = Tensor([0] * 64)
gather[(1,)](Tensor(range(128)), out, 1 << 24 if len(sys.argv) > 1 else 2, num_warps=1)
if hip.hipDeviceSynchronize():
    sys.exit("hipDeviceSynchronize failed")
print("total", sum(out.values))
