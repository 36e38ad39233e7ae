// Launches many small kernels, for the cost of running under `wavestub run`.
#include "sample.h"

__global__ void bump(int *cells) {
  cells[blockIdx.x * blockDim.x + threadIdx.x] += 1;
}

int main(int argc, char **argv) {
  const int launches = std::atoi(argv[1]), blocks = 4, block = 256;
  int *cells = pinned<int>(blocks * block);
  for (int i = 0; i < launches; i++)
    bump<<<blocks, block>>>(cells);
  CHECK(hipDeviceSynchronize());
  return sum(cells, blocks * block) != long(launches) * blocks * block;
}
