// What the samples' host code shares.
#pragma once
#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#define CHECK(call)                                                                \
  do {                                                                             \
    if (hipError_t status = (call)) {                                              \
      std::fprintf(stderr, "%s: %s\n", #call, hipGetErrorString(status));          \
      std::exit(2);                                                                \
    }                                                                              \
  } while (0)

// Zeroed memory that both the host and the GPU reach.
template <typename T> T *pinned(size_t count) {
  void *memory;
  CHECK(hipHostMalloc(&memory, count * sizeof(T)));
  std::memset(memory, 0, count * sizeof(T));
  return static_cast<T *>(memory);
}

inline long sum(const int *values, size_t count) {
  long total = 0;
  while (count)
    total += values[--count];
  return total;
}
