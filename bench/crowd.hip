// Fills GPUs with waves: crowd GPUS WAVES. The waves of each GPU spin until the debugger sets
// *released, and then as many pass through a second kernel.
#include <hip/hip_runtime.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

constexpr int BLOCK = 256, WAVES_IN_BLOCK = 4;
volatile int *released;

extern "C" __global__ void spin(volatile int *flag, volatile char *arrived) {
  arrived[blockIdx.x * WAVES_IN_BLOCK + threadIdx.x / 64] = 1;
  while (!*flag) {
    __builtin_amdgcn_s_sleep(127); // the loop
    __builtin_amdgcn_s_sleep(126);
    __builtin_amdgcn_s_sleep(125);
  }
}

extern "C" __global__ void pass(volatile char *arrived) {
  arrived[blockIdx.x * WAVES_IN_BLOCK + threadIdx.x / 64] = 2;
}

// The peer has no symbols, so it is told where the second kernel is.
__global__ void locate(void **entry) {
  asm volatile("s_getpc_b64 s[20:21]\n s_add_u32 s20, s20, pass@rel32@lo+4\n"
               "s_addc_u32 s21, s21, pass@rel32@hi+12\n s_mov_b64 %0, s[20:21]"
               : "=s"(*entry)::"s20", "s21", "scc");
}

extern "C" __attribute__((noinline)) void all_spin(void *entry) {
  std::printf("all spin until %p %p\n", (void *)released, entry);
  std::fflush(stdout);
}

extern "C" __attribute__((noinline)) void all_passed(int passed) {
  std::printf("%d passed\n", passed);
  std::fflush(stdout);
}

int main(int, char **argv) {
  const int gpus = std::atoi(argv[1]), waves = std::atoi(argv[2]), blocks = waves / WAVES_IN_BLOCK;
  volatile char *arrived;
  void **entry;
  if (hipHostMalloc(&entry, sizeof *entry) || hipHostMalloc((void **)&released, 4, hipHostMallocPortable) ||
      hipHostMalloc((void **)&arrived, gpus * waves, hipHostMallocPortable))
    return 2;
  *released = 0;
  locate<<<1, 1>>>(entry);
  for (int wave = 0; wave < gpus * waves; wave++) arrived[wave] = 0;
  for (int gpu = 0; gpu < gpus; gpu++) {
    if (hipSetDevice(gpu)) return 2;
    spin<<<blocks, BLOCK>>>(released, arrived + gpu * waves);
    pass<<<blocks, BLOCK>>>(arrived + gpu * waves);
    (void)hipStreamQuery(nullptr);
  }
  for (int wave = 0; wave < gpus * waves; wave++)
    while (!arrived[wave]) usleep(10000);
  all_spin(*entry);
  for (int wave = 0; wave < gpus * waves; wave++)
    while (arrived[wave] != 2) usleep(10000);
  all_passed(gpus * waves);
}
