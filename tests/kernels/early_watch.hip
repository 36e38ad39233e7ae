// A kernel writes to an address that is known before the runtime starts.
#include "sample.h"

#include <sys/mman.h>

constexpr size_t MIB = 1 << 20;

__global__ void put(int *cell) {
  *cell = 42;
}

static void before_runtime(int *cell) {}

int main() {
  // Linux fills the highest gap that fits, so the runtime's large block lands on top of this one.
  void *gap = mmap(nullptr, 64 * MIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  int *cell = reinterpret_cast<int *>(static_cast<char *>(gap) + 40 * MIB);
  before_runtime(cell);
  put<<<1, 1>>>(pinned<int>(1));
  CHECK(hipDeviceSynchronize());
  munmap(gap, 64 * MIB);
  char *block;
  CHECK(hipHostMalloc(&block, 48 * MIB));
  if (size_t(reinterpret_cast<char *>(cell) - block) >= 48 * MIB)
    return 3;
  put<<<1, 1>>>(cell);
  CHECK(hipDeviceSynchronize());
  std::printf("%d\n", *cell);
}
