// A kernel whose breakpoints most waves pass, and one that tells whether its code has changed.
#include "sample.h"

constexpr int BLOCKS = 12, BLOCK = 64, ROUNDS = 3;

// With `bad`, the last workgroup stores there.
__global__ void passed(int *cells, int *bad, const unsigned **code) {
  *code = (const unsigned *)(__builtin_amdgcn_s_getpc() & ~255ul);
  int i = blockIdx.x * BLOCK + threadIdx.x, value = cells[i];
  int *target = bad && blockIdx.x == BLOCKS - 1 ? bad : cells + i;
  // Without the two waits, the compiler starts the next lines with its own on gfx942.
  asm volatile("" : "+v"(target), "+v"(value));
  __builtin_amdgcn_s_sleep(0);
  asm volatile("v_add_f32 %0, 1.0, %0" : "+v"(value));
  __builtin_amdgcn_s_sleep(0);
  asm volatile("global_store_dword %0, %1, off\n s_waitcnt 0" ::"v"(target), "v"(value));
}

// Sums the words from the other kernel's start up to this one's.
__global__ void digest(const unsigned **code, unsigned *total) {
  auto end = (const unsigned *)(__builtin_amdgcn_s_getpc() & ~255ul);
  for (const unsigned *word = *code; word < end; word++)
    *total += *word;
}

int main(int argc, char **) {
  float *cells = pinned<float>(BLOCKS * BLOCK), added = 0;
  auto code = pinned<const unsigned *>(1);
  unsigned *total = pinned<unsigned>(1);
  for (int round = 1; round <= ROUNDS; round++) {
    int *bad = argc > 1 && round == ROUNDS ? (int *)0x12345678 : nullptr;
    passed<<<BLOCKS, BLOCK>>>((int *)cells, bad, code);
    CHECK(hipDeviceSynchronize());
  }
  for (int i = 0; i < BLOCKS * BLOCK; i++)
    added += cells[i];
  digest<<<1, 1>>>(code, total);
  CHECK(hipDeviceSynchronize());
  std::printf("sum %g\ncode %u\n", added, *total);
}
