// Functions that return each class of value. One wave runs.
#include "sample.h"

struct Mixed {
  int whole;
  float part;
  double rest;
};

struct Wide {
  int cells[6];
};

struct Letters {
  char cells[32];
};

struct Huge {
  int cells[40];
};

__device__ float give_float(int id) { return id + 0.5f; }
__device__ double give_double(int id) { return id + 0.125; }
__device__ long give_long(int id) { return -(1L << 40) - id; }
__device__ int *give_pointer(int *cells, int id) { return &cells[id % 2]; }
__device__ Mixed give_mixed(int id) { return {id, 1.5f, 2.25}; }
__device__ Wide give_wide(int id) { return {{1, 2, 3, 4, 5, id}}; }
__device__ Letters give_letters(int id) { return {{'a', 'b', 'c', 'd', 'e', 'f', 'g', char('0' + id)}}; }
__device__ Huge give_huge(int id) { return {{4242, id}}; }

__global__ void results(double *out) {
  int id = threadIdx.x;
  int cells[2] = {30, 31};
  double sum = give_float(id);
  sum += give_double(id);
  sum += give_long(id);
  sum += *give_pointer(cells, id);
  sum += give_mixed(id).rest;
  sum += give_wide(id).cells[5];
  sum += give_letters(id).cells[7];
  sum += give_huge(id).cells[1];
  out[id] = sum;
}

int main() {
  results<<<1, 8>>>(pinned<double>(8));
  CHECK(hipDeviceSynchronize());
}
