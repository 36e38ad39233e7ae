// The kernel that launcher.cpp runs. It needs no library, so it builds quickly for any target.

#define ITEMS 96

int triple(int value) {
  int result = 3 * value;
  return result;
}

// Each work-item adds its own number to three times that of its mirror image.
kernel void mirror(volatile global int *cells, volatile global int *gate) {
  local int tile[ITEMS];
  int own[2];
  int item = __builtin_amdgcn_workitem_id_x(), group = __builtin_amdgcn_workgroup_id_x();
  volatile global int *cell = cells + ITEMS * group + item;
  for (*cell = -1; !*gate;) __builtin_amdgcn_s_sleep(20);
  own[1] = 1000 * group + item;
  tile[item] = own[1];
  __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup");
  __builtin_amdgcn_s_barrier();
  int far = triple(tile[ITEMS - 1 - item]);
  __asm volatile("v_mov_b32 v30, %0" ::"v"(far) : "v30");
#if __gfx908__ || __gfx90a__ || __gfx942__ || __gfx950__
  __asm volatile("v_accvgpr_write_b32 a2, v30" ::: "a2");
#endif
  *cell = far + own[1];
#if !defined(__GFX9__) && !defined(__gfx1250__) && !defined(__gfx12_5_generic__)
  int first, second;
  __asm volatile("s_clause 1\n flat_load_dword %0, %2\n flat_load_dword %1, %2\n s_waitcnt 0"
                 : "=&v"(first), "=&v"(second)
                 : "v"(cell));
#endif
#if __GFX11__ || __GFX12__
  __asm volatile("s_sendmsg sendmsg(MSG_DEALLOC_VGPRS)\n s_endpgm");
#endif
}
