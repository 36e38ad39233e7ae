// Variables that an optimiser keeps in registers, in pieces or nowhere. One wave runs.
#include "sample.h"

struct Shape {
  int rows;
  float scale;
};

struct Triple {
  int first, dropped, last;
};

__device__ __noinline__ int leaf(int *cell, int small, long large, bool flag) {
  Triple triple = {small + 1, cell[1], small * 3};
  *cell = triple.first ^ triple.last;
  asm volatile("s_nop 0" : : "v"(triple.first), "v"(triple.last), "v"(large), "v"(small), "v"(cell)); // in leaf
  asm volatile("" : "+v"(small)); // The result may not be worked out any earlier.
  return flag ? small : int(large >> 32);
}

__device__ __forceinline__ int relay(int *cell, int id) {
  return leaf(cell, id + 10, (long(id) << 32) + 5, id & 1) + 1;
}

__global__ void optimised(int *out, int *moved, int count, Shape shape) {
  int id = threadIdx.x;
  moved += count;
  int cells[2] = {id, 0};
  int got = relay(cells, id);
  if (id % 4 == 0) {
    int quarter = out[id] + id / 4;
    asm volatile("s_nop 0" : "+v"(quarter));
    asm volatile("s_nop 0" : : "v"(quarter)); // in a branch
    got += quarter;
  }
  out[id] = got + shape.rows * shape.scale;
  moved[id] = cells[0];
}

int main() {
  int *out = pinned<int>(96);
  optimised<<<1, 32>>>(out, out, 32, Shape{3, 0.5f});
  CHECK(hipDeviceSynchronize());
  std::printf("out[5] %d\n", out[5]);
}
