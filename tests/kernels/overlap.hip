// A dispatch waits for a later one of the same queue, with many short dispatches in between.

#include <hip/hip_ext.h>

#include "sample.h"

constexpr int LANES = 64, BETWEEN = 40;

__global__ void early(volatile int *gate, int *out, int mark) {
  volatile int own = mark + blockIdx.x;
  if (threadIdx.x == 0) atomicAdd((int *)gate, 1);
  while (gate[1] == 0) __builtin_amdgcn_s_sleep(1);
  out[blockIdx.x] = own;
}

__global__ void brief(int *count) { atomicAdd(count, 1); }

__global__ void late(volatile int *gate, int *out, int mark) {
  __shared__ int shared[LANES];
  volatile int own = mark + blockIdx.x;
  shared[threadIdx.x] = own;
  while (gate[0] < 2) __builtin_amdgcn_s_sleep(1);
  gate[1] = 1;  // both run
  out[2 + blockIdx.x] = shared[threadIdx.x] + own;
}

int main() {
  int *gate = pinned<int>(2), *out = pinned<int>(5), *count = pinned<int>(1);
  // These get the queue its scratch memory, and take it once round its ring.
  gate[0] = 2;
  late<<<3, LANES>>>(gate, out, 0);
  early<<<2, LANES>>>(gate, out, 0);
  for (int i = 0; i < 70; i++) brief<<<1, 1>>>(count);
  CHECK(hipDeviceSynchronize());
  gate[0] = gate[1] = *count = 0;  // warm

  early<<<2, LANES>>>(gate, out, 100);
  for (int i = 0; i < BETWEEN; i++)
    hipExtLaunchKernelGGL(brief, 1, 1, 0, nullptr, nullptr, nullptr, hipExtAnyOrderLaunch, count);
  hipExtLaunchKernelGGL(late, 3, LANES, 0, nullptr, nullptr, nullptr, hipExtAnyOrderLaunch, gate, out, 200);
  CHECK(hipDeviceSynchronize());
  std::printf("%d %d, %d brief, %d %d %d\n", out[0], out[1], *count, out[2], out[3], out[4]);
}
