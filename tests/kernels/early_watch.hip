// A kernel writes to a host variable, whose address is known before the runtime starts.
#include "sample.h"

alignas(4096) int shared_page[1024];

__global__ void put(int *cells) {
  cells[5] = 42;
}

int main() {
  void *mapped;
  CHECK(hipHostRegister(shared_page, sizeof shared_page, hipHostRegisterMapped));
  CHECK(hipHostGetDevicePointer(&mapped, shared_page, 0));
  put<<<1, 1>>>(static_cast<int *>(mapped));
  CHECK(hipDeviceSynchronize());
  std::printf("%d\n", shared_page[5]);
}
