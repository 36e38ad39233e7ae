// What needs the runtime's help: streams, copies, grids, device variables, printf and assert.
#pragma once
#include "check.h"

#include <cassert>

__constant__ int factor;
__device__ int launches;

__global__ void advance(int *values, int step) {
  int plane = blockIdx.z * blockDim.z + threadIdx.z, row = blockIdx.y * blockDim.y + threadIdx.y;
  int item = (plane * 6 + row) * 10 + blockIdx.x * blockDim.x + threadIdx.x;
  values[item] = values[item] * factor + item + step;
  if (item == 0)
    atomicAdd(&launches, 1);
}

inline void check_streams() {
  constexpr int STREAMS = 3, STEPS = 4, COUNT = 10 * 6 * 8;
  int three = 3, launched = 0;
  CHECK(hipMemcpyToSymbol(HIP_SYMBOL(factor), &three, sizeof three));
  int *results = pinned<int>(STREAMS * COUNT), *values;
  CHECK(hipMalloc(&values, STREAMS * COUNT * sizeof(int)));
  hipStream_t streams[STREAMS];
  for (int s = 0; s < STREAMS; ++s) {
    int *own = values + s * COUNT;
    CHECK(hipStreamCreate(&streams[s]));
    CHECK(hipMemsetD32Async(own, s, COUNT, streams[s]));
    for (int step = 0; step < STEPS; ++step)
      advance<<<dim3(2, 2, 2), dim3(5, 3, 4), 0, streams[s]>>>(own, step);
  }
  for (int s = 1; s < STREAMS; ++s) {
    hipEvent_t done;
    CHECK(hipEventCreate(&done));
    CHECK(hipEventRecord(done, streams[s]));
    CHECK(hipStreamWaitEvent(streams[0], done, 0));
  }
  CHECK(hipMemcpyAsync(results, values, STREAMS * COUNT * sizeof(int), hipMemcpyDefault, streams[0]));
  CHECK(hipStreamSynchronize(streams[0]));
  for (int item = 0; item < STREAMS * COUNT; ++item) {
    int wanted = item / COUNT;
    for (int step = 0; step < STEPS; ++step)
      wanted = wanted * 3 + item % COUNT + step;
    EXPECT("runtime", item, results[item], wanted);
  }
  CHECK(hipMemcpyFromSymbol(&launched, HIP_SYMBOL(launches), sizeof launched));
  EXPECT("runtime", 0, launched, STREAMS * STEPS);
}

inline void check_copies() {
  constexpr size_t SIZE = (8 << 20) + 13;
  std::vector<char> sent(SIZE), received(SIZE);
  for (size_t at = 0; at + 8 <= SIZE; at += 8) {
    uint64_t bits = random_bits();
    std::memcpy(&sent[at], &bits, 8);
  }
  char *first, *second;
  CHECK(hipMalloc(&first, SIZE));
  CHECK(hipMalloc(&second, SIZE));
  CHECK(hipMemcpy(first, sent.data(), SIZE, hipMemcpyHostToDevice));
  CHECK(hipMemcpy(second, first, SIZE, hipMemcpyDeviceToDevice));
  CHECK(hipMemset(second + 1001, 0x5a, 70003));
  CHECK(hipMemcpy2D(second + 100001, 100, first + 3, 64, 33, 20, hipMemcpyDeviceToDevice));
  CHECK(hipMemcpy(received.data(), second, SIZE, hipMemcpyDeviceToHost));
  for (int row = 0; row < 20; ++row)
    std::memcpy(&sent[100001 + 100 * row], &sent[3 + 64 * row], 33);
  std::memset(&sent[1001], 0x5a, 70003);
  EXPECT("runtime", 0, std::memcmp(sent.data(), received.data(), SIZE), 0);
}

__global__ void speak(int limit) {
  if (threadIdx.x == 66)
    printf("%s %d of %u: %.3f %#llx\n", "item", int(threadIdx.x), unsigned(blockDim.x), 2.5, 1ull << 40);
  assert(threadIdx.x < limit);
}
