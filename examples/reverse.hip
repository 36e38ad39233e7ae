// Reverses an array through shared memory. It lacks a barrier, which `wavestub check` finds.
#include <hip/hip_runtime.h>

constexpr int COUNT = 256;

__global__ void reverse(int *values) {
  __shared__ int tile[COUNT];
  tile[threadIdx.x] = values[threadIdx.x];
  values[threadIdx.x] = tile[COUNT - 1 - threadIdx.x];
}

int main() {
  int *values;
  if (hipMalloc(&values, 4 * COUNT) || hipMemset(values, 0, 4 * COUNT)) return 2;
  reverse<<<1, COUNT>>>(values);
  return hipFree(values);
}
