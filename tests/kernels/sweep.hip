// The sweep steps through all of this. tests/sweep/model.rs has the same arithmetic.
#include "sample.h"

#define FUNCTION __device__ __attribute__((noinline))

struct Pair {
  int low;
  long high;
};

FUNCTION int leaf(int count, float weight) {
  int product = count * 7;
  float half = weight / 2;
  return product + (int)half;
}

__device__ __forceinline__ int inlined(int value) {
  int doubled = value * 2;
  return leaf(doubled, value) - doubled;
}

FUNCTION int descend(int depth, int seed) {
  int mixed = seed * 3 + depth;
  if (depth == 0)
    return inlined(mixed);
  int below = descend(depth - 1, mixed);
  return below / 2 + mixed;
}

extern "C" __global__ void sweep(int *out, int rounds) {
  int lane = __builtin_amdgcn_workitem_id_x();
  Pair pair = {lane + 100, lane * 10000000000};
  int row[2] = {lane * lane, -lane};
  int total = 1;
  if (lane % 2) {
    int odd = descend(rounds - 1, lane);
    total = odd;
  } else {
    int even = leaf(pair.low, 9);
    total = even;
  }
  for (int round = 0; round < rounds; round++)
    total = total * 3 + row[round];
  out[lane] = total + pair.high / 1024;
}

extern "C" __global__ void warm_up() {
  asm volatile("s_nop 0");
}

int main() {
  int *out = pinned<int>(32);
  std::printf("out %p\n", out);
  std::fflush(stdout);
  warm_up<<<1, 1>>>();
  sweep<<<1, 32>>>(out, 2);
  CHECK(hipDeviceSynchronize());
  std::printf("total %ld\n", sum(out, 32));
}
