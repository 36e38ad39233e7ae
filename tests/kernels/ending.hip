// A kernel with a global variable, whose lanes leave its last loop one after another.
#include "sample.h"

__device__ int total;

__global__ void fill(int *cells, int count) {
  total = count;
  for (int i = threadIdx.x; i < count; i += blockDim.x)
    cells[i] = i;
} // the end

int main() {
  int *cells = pinned<int>(200);
  fill<<<1, 32>>>(cells, 200);
  CHECK(hipDeviceSynchronize());
  std::printf("sum %ld\n", sum(cells, 200));
}
