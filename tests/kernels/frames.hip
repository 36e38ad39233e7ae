// Calls of every kind, for backtraces and return values.
#include "sample.h"

#include <cassert>

#define FUNCTION __device__ __attribute__((noinline))

FUNCTION int bottom(int value) {
  return value + 1000; // bottom
}

FUNCTION int triangle(int n, int lane) {
  int tag = 100 * n + lane;
  if (n == 0)
    return bottom(lane); // base case
  int rest = triangle(n - 1, lane); // recursion
  return rest / 2 + tag;
}

__device__ __forceinline__ int wrapper(int lane) {
  int start = lane % 2 + 2;
  return triangle(start, lane) + 1; // inlined call
}

FUNCTION float quarter(int value) {
  return value / 4.0f; // float
}

FUNCTION double eighth(int value) {
  return value / 8.0; // double
}

FUNCTION long wide(int value) {
  return value + (5L << 40); // long
}

FUNCTION int checked(int value, int limit) {
  assert(value < limit);
  return value;
}

__global__ void calls(int *out, int limit) {
  int lane = threadIdx.x;
  int total = wrapper(lane); // kernel call
  total += quarter(lane + 1);
  total += eighth(lane + 1);
  total += wide(lane + 1) >> 40;
  if (lane % 4 == 3)
    total += checked(lane, limit); // divergent call
  out[lane] = total;
}

int main(int count, char **) {
  int *out = pinned<int>(32);
  calls<<<1, 32>>>(out, count > 1 ? 5 : 32);
  CHECK(hipDeviceSynchronize());
  std::printf("total %ld\n", sum(out, 32));
}
