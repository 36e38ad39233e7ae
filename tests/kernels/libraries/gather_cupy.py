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
print("total", gather(values, stride, size=64).get().sum())
