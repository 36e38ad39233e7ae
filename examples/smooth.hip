// Averages each value with its neighbours. It has a bug, which docs/tutorial.md finds.
#include <hip/hip_runtime.h>

#include <cstdio>

constexpr int COUNT = 512, BLOCK = 128, NONE = -1;

__device__ float neighbour(const float *values, unsigned index, float own) {
  if (index >= 0)
    return values[index];
  return own;
}

__global__ void smooth(const float *values, const int *right, float *out) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float own = values[i];
  out[i] = (own + neighbour(values, right[i], own)) / 2;
}

int main() {
  float *values, *out;
  int *right;
  if (hipHostMalloc(&values, 4 * COUNT) || hipHostMalloc(&out, 4 * COUNT) ||
      hipHostMalloc(&right, 4 * COUNT))
    return 2;
  for (int i = 0; i < COUNT; i++) {
    values[i] = i;
    right[i] = i == 299 ? NONE : (i + 1) % COUNT;
  }
  smooth<<<COUNT / BLOCK, BLOCK>>>(values, right, out);
  if (hipDeviceSynchronize()) return 2;
  std::printf("out[298] = %g, out[299] = %g\n", out[298], out[299]);
}
