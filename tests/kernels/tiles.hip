// Two launches of a kernel with a loop, barriers, a call and a branch that divides the lanes.
#include "sample.h"

constexpr int BLOCK = 128, BLOCKS = 2, ROUNDS = 2;

__device__ __noinline__ int twice(int value) {
  return value * 2;
}

__global__ void tiles(int *out) {
  __shared__ int tile[BLOCK];
  const int t = threadIdx.x;
  int total = 0;
  for (int round = 0; round < ROUNDS; round++) {
    tile[t] = t + round;
    __syncthreads(); // filled
    if (t % 3)
      total += twice(tile[BLOCK - 1 - t]);
    else
      total -= 1;
    __syncthreads();
  }
  out[blockIdx.x * BLOCK + t] += total;
}

static __attribute__((noinline)) void all_done(const int *out, int count) {
  int right = 0;
  for (int i = 0; i < count; i++) {
    const int t = i % BLOCK;
    right += out[i] == (t % 3 ? 4 * (BLOCK - 1 - t) + 2 : -ROUNDS);
  }
  std::printf("%d of %d right\n", right, count);
}

int main() {
  constexpr int CELLS = BLOCKS * BLOCK;
  int *out = pinned<int>(2 * CELLS);
  for (int launch = 0; launch < 2; launch++)
    tiles<<<BLOCKS, BLOCK>>>(out + launch * CELLS);
  CHECK(hipDeviceSynchronize());
  all_done(out, 2 * CELLS);
}
