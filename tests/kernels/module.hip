// A code object for loader.hip. Each build names its kernel and what it adds.
#include <hip/hip_runtime.h>

extern "C" __global__ void NAME(int *total) {
  *total += AMOUNT;
}
