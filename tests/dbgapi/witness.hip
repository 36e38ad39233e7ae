// A kernel whose registers, LDS and private memory hold known values at a marked instruction.
// With the argument "fault", its store goes to a page that is not mapped.

#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstring>

constexpr unsigned GROUPS = 3, ITEMS = 96;

#if defined(__gfx908__) || defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
#define SET_ACC "v_accvgpr_write_b32 a3, v40\n"
#define ACC_CLOBBER , "a3"
#else
#define SET_ACC
#define ACC_CLOBBER
#endif

extern "C" __device__ char witness_mark[];

__global__ void witness(unsigned *out) {
  [[maybe_unused]] size_t mark = (size_t)witness_mark;
  __shared__ unsigned tile[ITEMS];
  unsigned own[4];
  unsigned item = threadIdx.x, group = blockIdx.y;
  tile[item] = 0x5000 + 0x100 * group + item;
  for (unsigned i = 0; i < 4; i++) own[i] = 0x70000 + 0x1000 * group + 0x10 * item + i;
  __syncthreads();
  if (item % 5 == 4) return;

  unsigned vector = 1000 * group + item, scalar = 77 + group;
  unsigned tile_at = (unsigned)(size_t)tile, own_at = (unsigned)(size_t)own;
  unsigned *result = out + group * ITEMS + item;
  // The mark is two odd no-ops. Five steps from it lead to the store.
  asm volatile("s_mov_b32 m0, 0x1234\n s_mov_b32 vcc_lo, 0xabcd\n s_mov_b32 vcc_hi, 0\n"
               "v_readfirstlane_b32 s40, v46\n"
               "v_readfirstlane_b32 s44, v42\n v_readfirstlane_b32 s45, v43\n" SET_ACC
               "witness_mark: s_nop 13\n s_nop 11\n"
               "s_add_u32 s40, s40, 1\n"
               "s_branch 1\n s_trap 2\n"
               "v_xor_b32 v40, s40, v40\n"
               "flat_store_dword v[42:43], v40\n"
               ".rept 24\n s_nop 0\n .endr\n"
               : "+{v40}"(vector)
               : "{v[42:43]}"(result), "{v44}"(tile_at), "{v45}"(own_at), "{v46}"(scalar)
               : "s40", "s44", "s45", "vcc", "scc", "memory" ACC_CLOBBER);
}

int main(int argc, char **argv) {
  static unsigned host[GROUPS * ITEMS];
  unsigned *out;
  if (hipMalloc(&out, sizeof host) != hipSuccess) return 2;
  bool fault = argc > 1 && strcmp(argv[1], "fault") == 0;
  witness<<<dim3(1, GROUPS), ITEMS>>>(fault ? (unsigned *)0x12345678 : out);
  if (hipMemcpy(host, out, sizeof host, hipMemcpyDeviceToHost) != hipSuccess) return 2;
  for (unsigned at = 0; at < GROUPS * ITEMS; at++) {
    unsigned group = at / ITEMS, item = at % ITEMS;
    unsigned expected = item % 5 == 4 ? 0 : (1000 * group + item) ^ (78 + group);
    if (host[at] != expected) printf("changed %u,%u = %u\n", group, item, host[at] ^ (78 + group));
  }
  puts("witness: done");
}
