// A code object that is too large to show a client whole, with calls that only running it reveals.
#include "sample.h"

#define FUNCTION __device__ __attribute__((noinline))

struct Step {
  int amount;
  int (*apply)(int);
};

__device__ int scale = 3;

FUNCTION int scaled(int value) {
  return value * scale; // direct
}

FUNCTION int doubled(int value) {
  int twice = 2 * value;
  return twice + scale; // through a pointer
}

FUNCTION int never_called(int value) {
  asm volatile(".fill 9 << 20, 4, 0xbf800000"); // 36 MiB of s_nop
  return value;
}

__device__ Step steps[] = {{7, doubled}, {0, never_called}};

__global__ void large(int *out, int which) {
  int total = scaled(threadIdx.x); // first call
  Step step = steps[which];
  out[threadIdx.x] = step.apply(total + step.amount); // second call
}

int main() {
  int *out = pinned<int>(128);
  large<<<1, 128>>>(out, 0);
  CHECK(hipDeviceSynchronize());
  std::printf("total %ld\n", sum(out, 128));
}
