// One loop, for a wave or for the host. Usage: churn gpu|host ROUNDS
#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

__host__ __device__ __attribute__((noinline, used)) unsigned churn(unsigned state, int rounds) {
#pragma nounroll
  for (int round = 0; round < rounds; round++)
    state = (state ^ state >> 7) * 2654435761u + round;
  return state;
}

__host__ __device__ __attribute__((always_inline)) void work(volatile unsigned *out, unsigned seed,
                                                             int rounds) {
  unsigned state = churn(seed, rounds); // the loop
  out[0] = state; // after the loop
  out[1] = state + 1;
  out[2] = state + 2;
  out[3] = state + 3;
  out[4] = state + 4;
  out[5] = state + 5;
  out[6] = state + 6;
  out[7] = state + 7;
  out[8] = state + 8;
  out[9] = state + 9;
  out[10] = state + 10;
  out[11] = state + 11;
  out[12] = state + 12;
}

__global__ void on_gpu(unsigned *out, int rounds) { work(out + 16 * threadIdx.x, threadIdx.x, rounds); }

int main(int, char **argv) {
  unsigned own[16], *out;
  if (!std::strcmp(argv[1], "host")) {
    work(own, 0, std::atoi(argv[2]));
    return 0;
  }
  if (hipMalloc(&out, 64 * sizeof own))
    return 1;
  on_gpu<<<1, 64>>>(out, std::atoi(argv[2]));
  return hipDeviceSynchronize();
}
