"""CuPy: reads every second element. With an argument, the stride leads far out of the array."""

import os
import sys

# CuPy links with a profiler that it does not call here, and that is an empty library.
sys.setdlopenflags(os.RTLD_LAZY)

import cupy
import numpy

gather = cupy.ElementwiseKernel(
    "raw int32 values, int64 stride",
    "int32 out",
    "out = values[i * stride]",
    "gather",
    options=("-g",),
)
values = cupy.asarray(numpy.arange(128, dtype=numpy.int32))
stride = 1 << 24 if len(sys.argv) > 1 else 2
if "MORE_WORK" in os.environ:
    table = cupy.arange(7000, dtype=cupy.float32).reshape(70, 100)
    print(table.sum(axis=0).max(), table.T.copy().argmax(), cupy.cumsum(table)[-1], table.var())
print("total", gather(values, stride, size=64).get().sum())
