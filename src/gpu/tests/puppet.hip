// Runs kernels on command, one line each: KERNEL WORKGROUPS WORK-ITEMS [GPU].
// A name that is no kernel's only loads the code.
#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstring>

extern "C" {
__device__ int cells[64] __attribute__((aligned(256)));

__device__ __attribute__((noinline)) int twice(int x) { return 2 * x; }

// Each work-item ends up with its neighbour's number times four.
__global__ void exchange(int *out) {
  __shared__ int shared[256];
  volatile int own[2];
  int lane = threadIdx.x, i = blockIdx.x * blockDim.x + lane;
  own[lane & 1] = i + 0x1000;
  shared[lane] = twice(own[lane & 1] - 0x1000);
  __syncthreads();
  out[i] = twice(shared[(lane + 1) % blockDim.x]);
}

__global__ void spin(int *out) {
  while (__hip_atomic_load(out, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_SYSTEM) == 0)
    __builtin_amdgcn_s_sleep(127);
}

__global__ void stray(int *out) {
  *(threadIdx.x == 5 ? (int *)0x123450008 : out + threadIdx.x) = 7;
  asm volatile("s_nop 0\n s_nop 0\n s_nop 0\n s_nop 0" ::: "memory");
}

__global__ void not_a_number(int *out) {
  float infinity = threadIdx.x == 9 ? __builtin_inff() : 1.0f;
  asm volatile("" : "+v"(infinity));
  ((float *)out)[threadIdx.x] = infinity * (float)(threadIdx.x ^ 9);
}

// From gfx11, a kernel with so many registers releases them before its end.
__global__ void releases(int *out) {
  asm volatile("" ::: "v200");
  *out = 0;
}

__global__ void aborts(int *) {
  asm volatile("s_nop 0\n s_trap 2");
}

// Work-item 3 writes cell 3, after others have written its neighbours.
__global__ void neighbours(int *) {
  volatile int *cell = cells;
  if (threadIdx.x < 8 && threadIdx.x != 3) cell[threadIdx.x] = 1;
  __syncthreads();
  if (threadIdx.x < 8) cell[threadIdx.x] = 2;
}
}

int main() {
  const struct { const char *name; void (*kernel)(int *); } kernels[] = {
      {"exchange", exchange}, {"spin", spin}, {"stray", stray},
      {"not_a_number", not_a_number}, {"neighbours", neighbours}, {"aborts", aborts}};
  char line[80], name[80];
  int *out = nullptr, round = 0;
  std::puts("started");
  while (std::fflush(stdout), std::fgets(line, sizeof line, stdin)) {
    int groups = 0, size = 0, gpu = 0, wrong = 0;
    std::sscanf(line, "%79s %d %d %d", name, &groups, &size, &gpu);
    if (!out) {
      wrong += hipHostMalloc(&out, 4 << 20, hipHostMallocPortable) != hipSuccess;
      std::printf("out %p\n", (void *)out);
      *out = 0;
    }
    hipFuncAttributes attributes;
    wrong += hipSetDevice(gpu) != hipSuccess;
    wrong += hipFuncGetAttributes(&attributes, (const void *)exchange) != hipSuccess;
    for (auto &[known, kernel] : kernels)
      if (!std::strcmp(name, known)) kernel<<<groups, size>>>(out);
    wrong += hipDeviceSynchronize() != hipSuccess;
    for (int i = 0; i < groups * size && !std::strcmp(name, "exchange"); i++)
      wrong += out[i] != 4 * (i / size * size + (i + 1) % size);
    std::printf("round %d: %d wrong\n", ++round, wrong);
  }
}
