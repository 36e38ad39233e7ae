// Runs one function in a kernel or in the main thread: twins gpu|host
#include <hip/hip_runtime.h>

#include <cstring>

__host__ __device__ int blend(const int *cells, int index) {
  int left = cells[index]; // the first line
  int right = cells[index + 1];
  float weight = 0.25f * index;
  int pair[2] = {left, right};
  int total = pair[0] + pair[1];
  total += int(weight * left);
  total *= 3;
  return total;
}

__global__ void on_gpu(int *cells) { cells[128 + threadIdx.x] = blend(cells, threadIdx.x); }

void on_host(int *cells) { cells[128] = blend(cells, 0); }

int main(int, char **argv) {
  int *cells;
  if (hipHostMalloc(&cells, 4096)) return 2;
  if (std::strcmp(argv[1], "gpu") == 0)
    on_gpu<<<1, 64>>>(cells);
  else
    on_host(cells);
  return hipDeviceSynchronize();
}
