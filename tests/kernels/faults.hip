// Kernels that go wrong, each in one work-item. The first argument picks one.
#include "sample.h"

#include <cassert>
#include <unistd.h>

constexpr int BLOCKS = 3, BLOCK = 128, COUNT = BLOCKS * BLOCK;
// Work-item 37 of workgroup 2.
constexpr int CULPRIT = 2 * BLOCK + 37;

__device__ __attribute__((noinline)) int put(int *where, int value) {
  *where = value;
  int twice = value * 2;
  twice += value * value;
  return twice;
}

__global__ void store(int *cells, int *bad, int first, int last) {
  int i = blockIdx.x * BLOCK + threadIdx.x;
  int *target = first <= i && i <= last ? bad : cells + i;
  cells[i] = put(target, i);
}

// The load's result takes the place of its address, as it often does in compiled code.
__global__ void load(int *cells, int *bad) {
  int *where = blockIdx.x * BLOCK + threadIdx.x == CULPRIT ? bad : cells;
  asm volatile("global_load_dword v2, v[2:3], off\n s_waitcnt 0" : "+{v[2:3]}"(where));
}

__global__ void check_index(int *cells) {
  int i = blockIdx.x * BLOCK + threadIdx.x;
  assert(i != CULPRIT);
}

__device__ int apply(int (*function)(int), int argument) {
  return function(argument);
}

__global__ void call(int *cells, int (*function)(int)) {
  int i = blockIdx.x * BLOCK + threadIdx.x;
  if (i == CULPRIT)
    cells[i] = apply(function, i);
}

__global__ void overrun(int *cells, int far) {
  int own[4] = {};
  own[blockIdx.x * BLOCK + threadIdx.x == CULPRIT ? far : 0] = 1;
}

__global__ void illegal(int *cells) {
  if (blockIdx.x * BLOCK + threadIdx.x == CULPRIT)
    asm volatile(".long 0xffffffff");
}

__global__ void trap(int *cells) {
  if (blockIdx.x * BLOCK + threadIdx.x == CULPRIT)
    __builtin_debugtrap();
}

__global__ void not_a_number(float *cells, float infinity) {
  int i = blockIdx.x * BLOCK + threadIdx.x;
  float big = i == CULPRIT ? infinity : 1;
  float difference = big - infinity;
  cells[i] = difference;
}

#define UNARY(op, x) asm volatile(op " %0, %1" : "=v"(result) : "v"(x))
#define BINARY(op, x, y) asm volatile(op " %0, %1, %2" : "=v"(result) : "v"(x), "v"(y))

// Work-item 5 raises each exception in turn.
__global__ void arithmetic() {
  bool mine = threadIdx.x == 5;
  float zero = mine ? 0 : 1, huge = mine ? 0x1p100f : 1, result;
  double infinity = mine ? __builtin_inf() : 1, difference;
  asm volatile("v_add_f64 %0, %1, -%1" : "=v"(difference) : "v"(infinity));
  UNARY("v_rcp_f32", zero);
  BINARY("v_mul_f32", huge, huge);
  UNARY("v_rcp_iflag_f32", zero);
  if (mine) {
    BINARY("v_mul_f32", 0x1p-140f, 0x1p100f);
    BINARY("v_mul_f32", 0x1.000002p-100f, 0x1p-40f);
  }
}

// Workgroup 1 never finishes: its first 64 work-items spin, and the rest wait for them.
__global__ void hang(volatile int *arrived, volatile int *released) {
  arrived[blockIdx.x * BLOCK + threadIdx.x] = 1;
  if (blockIdx.x == 1 && threadIdx.x < 64)
    while (!*released) {}
  __syncthreads();
}

__device__ int counters[64];

__global__ void count(int *cells) {
  __shared__ int tile[BLOCK];
  int t = threadIdx.x, own = 1;
  tile[t] = 5;
  if (t == 3)
    cells[9] = 1; // a neighbour
  if (t == 11)
    cells[8] = 42;
  if (t == 13)
    own = cells[8];
  if (t == 17)
    counters[2] = 6;
  tile[t] += t + 1;
  own += 20;
  cells[BLOCK + t] = own + tile[t];
}

static void before_launch(int *cells) {}

int main(int argc, char **argv) {
  auto is = [&](const char *mode) { return !std::strcmp(argv[1], mode); };
  int *cells = pinned<int>(COUNT + 1);
  int *unmapped = reinterpret_cast<int *>(0x12345678);
  before_launch(cells);
  if (is("store"))
    store<<<BLOCKS, BLOCK>>>(cells, unmapped, CULPRIT, CULPRIT);
  if (is("stores"))
    store<<<BLOCKS, BLOCK>>>(cells, unmapped, 0, COUNT);
  if (is("aperture"))
    store<<<BLOCKS, BLOCK>>>(cells, reinterpret_cast<int *>(0x0bad000000001234), CULPRIT, CULPRIT);
  if (is("load"))
    load<<<BLOCKS, BLOCK>>>(cells, unmapped);
  if (is("arithmetic"))
    arithmetic<<<1, 32>>>();
  if (is("assert"))
    check_index<<<BLOCKS, BLOCK>>>(cells);
  if (is("call"))
    call<<<BLOCKS, BLOCK>>>(cells, reinterpret_cast<int (*)(int)>(std::atol(argv[2])));
  if (is("overrun"))
    overrun<<<BLOCKS, BLOCK>>>(cells, 1 << 28);
  if (is("illegal"))
    illegal<<<BLOCKS, BLOCK>>>(cells);
  if (is("trap"))
    trap<<<BLOCKS, BLOCK>>>(cells);
  if (is("nan"))
    not_a_number<<<BLOCKS, BLOCK>>>(reinterpret_cast<float *>(cells), __builtin_inff());
  if (is("watch")) {
    CHECK(hipSetDevice(argc > 2 ? std::atoi(argv[2]) : 0));
    count<<<1, 32>>>(cells);
    CHECK(hipDeviceSynchronize());
    cells[8] = 43;
  }
  if (is("hang")) {
    hang<<<BLOCKS, BLOCK>>>(cells, cells + COUNT);
    while (sum(cells, COUNT) < COUNT)
      usleep(1000);
    std::printf("hanging %d\n", getpid());
    std::fflush(stdout);
    std::getchar();
    cells[COUNT] = 1;
  }
  CHECK(hipDeviceSynchronize());
  std::puts("finished");
}
