// One launch of so many waves, each of whose work-items has its number in a local: items WAVES.
#include <hip/hip_runtime.h>

#include <cstdlib>

extern "C" __global__ void number(int *out) {
  int item = blockIdx.x * blockDim.x + threadIdx.x;
  out[item] = item; // the store
}

extern "C" __attribute__((noinline)) void warm() {}

int main(int, char **argv) {
  const int waves = std::atoi(argv[1]);
  int *out;
  if (hipMalloc(&out, waves * 64 * sizeof *out)) return 2;
  number<<<1, 64>>>(out);
  if (hipDeviceSynchronize()) return 2;
  warm();
  number<<<waves / 4, 256>>>(out);
  return hipDeviceSynchronize();
}
