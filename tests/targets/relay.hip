// Runs one kernel on each GPU that HIP can see, in turn. -DMASKED gives the streams a CU mask.
#include "../kernels/sample.h"

__global__ void stamp(int *cells, int device) {
  cells[threadIdx.x] += device + 1;
}

int main() {
  int count, *cells = pinned<int>(32);
  CHECK(hipGetDeviceCount(&count));
  for (int device = 0; device < count; device++) {
    hipStream_t stream = nullptr;
    CHECK(hipSetDevice(device));
#ifdef MASKED
    const uint32_t mask = 3;
    CHECK(hipExtStreamCreateWithCUMask(&stream, 1, &mask));
#endif
    stamp<<<1, 32, 0, stream>>>(cells, device);
    CHECK(hipDeviceSynchronize());
  }
  std::printf("%d GPUs, sum %ld\n", count, sum(cells, 32));
}
