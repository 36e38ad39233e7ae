// Two kernels and a failing call, for the monitor commands.
// `paint` has 4 x 2 workgroups of 16 x 6 work-items, so with 64 lanes every other wave is half full.
#include "sample.h"

struct Brush {
  int width;
  float shade;
};

__device__ __noinline__ int twice(int value) { return 2 * value; }

__global__ void paint(int *out, Brush brush) {
  int x = blockIdx.x * blockDim.x + threadIdx.x;
  int y = blockIdx.y * blockDim.y + threadIdx.y;
  int band = threadIdx.x < 8 ? 7 : 9;
  __syncthreads();
  if (x % 2)
    band = twice(band); // odd
  out[y * brush.width + x] = band; // store
}

namespace steps {
template <int N> __global__ void add(int *out) { out[threadIdx.x] += N; }
} // namespace steps

int main() {
  int *out = pinned<int>(64 * 12);
  paint<<<dim3(4, 2), dim3(16, 6)>>>(out, Brush{64, 0.5f});
  CHECK(hipDeviceSynchronize());
  hipError_t refused = hipSetDevice(99); // refused
  (void)hipGetLastError();
  for (int round = 0; round < 2; round++)
    steps::add<3><<<1, 128>>>(out);
  CHECK(hipDeviceSynchronize());
  std::printf("total %ld, error %d\n", sum(out, 64 * 12), refused);
}
