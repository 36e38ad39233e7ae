// Kernels for stopping and resuming waves. The first argument picks one.
#include "sample.h"

#include <unistd.h>

constexpr int BLOCK = 128;

// Adds, so that a wave that ran twice or never shows in the sum.
__global__ void bump(int *cells) {
  int i = blockIdx.x * BLOCK + threadIdx.x;
  cells[i] += 1;
}

__global__ void treble(int *cells) {
  int j = blockIdx.x * BLOCK + threadIdx.x;
  cells[j] *= 3;
}

__global__ void spin(volatile int *started, volatile int *released) {
  started[blockIdx.x * BLOCK + threadIdx.x] = 1;
  while (!*released) {
  }
  asm volatile("s_nop 0"); // released
}

// Puts known values in fixed registers, and later reports what they hold.
__global__ void registers(int *cells) {
  int lane = threadIdx.x, vector, scalar, accumulator = 0;
  asm volatile("v_mul_u32_u24 v60, 3, %0" ::"v"(lane) : "v60");
  asm volatile("s_mov_b32 s70, 0x1234\n s_mov_b32 m0, 77" ::: "s70");
#if defined(__gfx908__) || defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
  asm volatile("v_accvgpr_write_b32 a1, v60" ::: "a1");
#define READ_ACCUMULATOR asm volatile("v_accvgpr_read_b32 %0, a1" : "=v"(accumulator))
#else
#define READ_ACCUMULATOR
#endif
  asm volatile("s_nop 0"); // loaded
  asm volatile("v_mov_b32 %0, v60\n v_mov_b32 %1, s70" : "=&v"(vector), "=&v"(scalar));
  READ_ACCUMULATOR;
  cells[lane] = vector;
  cells[BLOCK + lane] = scalar;
  cells[2 * BLOCK + lane] = accumulator;
}

static void between_kernels() {}

int main(int argc, char **argv) {
  const char *mode = argv[1];
  const int blocks = argc > 2 ? std::atoi(argv[2]) : 2;
  const int count = blocks * BLOCK;
  int *cells = pinned<int>(count + 3 * BLOCK);
  if (!std::strcmp(mode, "bump")) {
    bump<<<blocks, BLOCK>>>(cells);
  } else if (!std::strcmp(mode, "sequence")) {
    for (int round = 0; round < 3; round++) {
      bump<<<blocks, BLOCK>>>(cells);
      CHECK(hipDeviceSynchronize());
      between_kernels();
      treble<<<blocks, BLOCK>>>(cells);
    }
  } else if (!std::strcmp(mode, "streams")) {
    hipStream_t streams[2];
    for (int i = 0; i < 2; i++) {
      CHECK(hipStreamCreate(&streams[i]));
      bump<<<blocks / 2, BLOCK, 0, streams[i]>>>(cells + i * count / 2);
    }
  } else if (!std::strcmp(mode, "spin")) {
    spin<<<blocks, BLOCK>>>(cells, cells + count);
    while (sum(cells, count) < count)
      usleep(1000);
    std::printf("spinning %d until %p\n", getpid(), cells + count);
    std::fflush(stdout);
  } else if (!std::strcmp(mode, "registers")) {
    registers<<<1, 32>>>(cells);
    CHECK(hipDeviceSynchronize());
    std::printf("v %d %d s %d a %d\n", cells[3], cells[4], cells[BLOCK], cells[2 * BLOCK + 5]);
    return 0;
  }
  CHECK(hipDeviceSynchronize());
  std::printf("sum %ld\n", sum(cells, count));
}
