// A kernel that only computes, for wavesim's rate.
#include <hip/hip_runtime.h>

__global__ void iterate(float *cells) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  float x = index * 1e-6f, y = 0;
  for (int round = 0; round < 20000; round++) {
    y = 0.5f * y + x * x;
    x = 0.25f * x + 0.125f * y;
  }
  cells[index] = x + y;
}

int main() {
  // By default the wait below spins, and takes a core from wavesim.
  if (hipSetDeviceFlags(hipDeviceScheduleBlockingSync)) return 2;
  float *cells;
  if (hipMalloc(&cells, 128 * 256 * sizeof *cells)) return 2;
  iterate<<<128, 256>>>(cells);
  return hipDeviceSynchronize();
}
