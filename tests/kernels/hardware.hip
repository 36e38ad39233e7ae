// Kernels that meet the unkind side of GPUs and their drivers. The first argument picks one.
#include "sample.h"

constexpr int BLOCK = 128, CULPRIT = 37, ROUNDS = 3;

// With this many registers, the compiler gives them back just before the end, from gfx11.
__global__ void last_store(int *cells, int *bad) {
  asm volatile("" ::: "v200");
  *(threadIdx.x == CULPRIT ? bad : cells + threadIdx.x) = 7; // the last store
}

// The wave leaves the branch of the bad store, and takes another, before it waits for anything.
__global__ void branches(int *cells, int *bad, int rounds) {
  int *where = bad + threadIdx.x;
  if (threadIdx.x == CULPRIT)
    *where = 7; // in a branch
  for (int round = 0; round < rounds; round++)
    asm volatile("s_nop 0");
  asm volatile("" : : "v"(where));
}

// The first store is good, and the second is not.
__global__ void two_stores(int *cells, int *bad) {
  cells[threadIdx.x] = 1;
  asm volatile("" ::: "memory");
  bad[threadIdx.x] = 2; // the second store
}

__global__ void gather(int *cells, int *bad) {
  int value = bad[threadIdx.x]; // the load
  cells[threadIdx.x] = value + 1;
}

// In each round, every work-item adds the value of its mirror image.
__global__ void rounds(int *cells) {
  __shared__ int tile[ROUNDS][BLOCK];
  int t = threadIdx.x, value = t;
  for (int round = 0; round < ROUNDS; round++) {
    tile[round][t] = value;
    __syncthreads();
    value += tile[round][BLOCK - 1 - t];
  }
  cells[t] = value;
}

__global__ void unwritten(int *cells) {
  __shared__ int tile[BLOCK];
  int vector, scalar;
  asm volatile("v_mov_b32 %0, v20\n s_mov_b32 %1, s40" : "=v"(vector), "=s"(scalar) : : "v20", "s40");
  cells[0] = *(volatile int *)&tile[5], cells[1] = vector, cells[2] = scalar;
}

int main(int argc, char **argv) {
  auto is = [&](const char *mode) { return !std::strcmp(argv[1], mode); };
  int *cells = pinned<int>(BLOCK);
  int *bad = argc > 2 ? static_cast<int *>(std::malloc(4096)) : reinterpret_cast<int *>(0x12345600);
  std::printf("bad %p\n", static_cast<void *>(bad));
  std::fflush(stdout);
  if (is("last_store"))
    last_store<<<1, BLOCK>>>(cells, bad);
  if (is("last_cell"))
    last_store<<<1, BLOCK>>>(cells, cells + CULPRIT);
  if (is("branches"))
    branches<<<1, BLOCK>>>(cells, bad, 2);
  if (is("two_stores"))
    two_stores<<<1, 32>>>(cells, bad);
  if (is("gather"))
    gather<<<1, 32>>>(cells, bad);
  if (is("rounds"))
    rounds<<<1, BLOCK>>>(cells);
  if (is("unwritten"))
    unwritten<<<1, 1>>>(cells);
  CHECK(hipDeviceSynchronize());
  if (is("unwritten"))
    std::printf("%d of 3 are zero\n", !cells[0] + !cells[1] + !cells[2]);
  else
    std::printf("sum %ld\n", sum(cells, BLOCK));
}
