// The kernel of mirror.cl, done with what only gfx1250 has. It needs no headers.
// With OVERRUN or FAULT, work-item 7 makes a bad store.

#define __shared__ __attribute__((shared))

constexpr int ITEMS = 96;

extern "C" __attribute__((global)) void nothing() { volatile int in_scratch = 0; }

// One wave for each SIMD gets more than 512 VGPRs. In the third bank, v8 is v520.
extern "C" __attribute__((global, amdgpu_flat_work_group_size(ITEMS, ITEMS), amdgpu_waves_per_eu(1, 1))) void
mirror(volatile int *cells, volatile int *gate) {
  __shared__ int *owners[ITEMS];
  int item = __builtin_amdgcn_workitem_id_x(), group = __builtin_amdgcn_workgroup_id_x();
  volatile int *cell = cells + ITEMS * group + item;
  for (*cell = -1; !*gate;) __builtin_amdgcn_s_sleep(20);
  int own = 1000 * group + item, *mine = &own;
  owners[item] = mine;
  __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup");
  __builtin_amdgcn_s_barrier();
  int *theirs = owners[ITEMS - 1 - item];
  int far = 3 * *theirs;
  __builtin_amdgcn_s_cluster_barrier();
  __asm volatile("s_set_vgpr_msb 0x80\n v_mov_b32 v8, %0\n s_set_vgpr_msb 0x8000" ::"v"(far));
  int sum = *mine;
  __asm volatile("s_add_pc_i64 4\n s_trap 2\n s_set_vgpr_msb 2\n v_add_nc_u32 %0, v8, %0\n s_set_vgpr_msb 0x200" : "+v"(sum));
#ifdef OVERRUN
  if (item == 7) owners[item + 1000] = mine;
#elif defined(FAULT)
  // The index is negative, counts in words, and is in the third bank.
  if (item == 7)
    __asm volatile("s_set_vgpr_msb 0x80\n v_mov_b32 v8, -3\n s_set_vgpr_msb 0x8002\n"
                   "global_store_b32 v8, v0, %0 scale_offset\n s_wait_storecnt 0\n s_set_vgpr_msb 0x200" ::"s"(0x12345678L));
#endif
  *cell = sum;
}
