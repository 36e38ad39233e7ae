// Like plugin.c, but it brings the GPU runtime with it, and its kernel has a debug trap.
#include "sample.h"

__global__ void triple_on_gpu(int *value) {
  __builtin_debugtrap();
  *value *= 3;
}

extern "C" int triple(int value) {
  int *cell = pinned<int>(1);
  *cell = value;
  triple_on_gpu<<<1, 1>>>(cell);
  CHECK(hipDeviceSynchronize());
  return *cell;
}
