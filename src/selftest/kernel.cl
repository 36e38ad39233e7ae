// The kernels of `wavestub selftest`. tests/first_run.rs compiles them.

// The kernel of the first checks; mod.rs has the same numbers.
#ifdef __gfx1250__
#define WAIT "s_wait_idle"
#else
#define WAIT "s_waitcnt 0"
#endif

enum { ITEMS = 32, RESULTS = 32, GATE = 64, WATCHED = 128 };

kernel void selftest(volatile global int *cells) {
  volatile local int tile[ITEMS];
  volatile int own[2];
  int item = __builtin_amdgcn_workitem_id_x(), result;
  cells[item] = 100 + item;
  tile[item] = 200 + item;
  own[1] = 300 + item;
  ulong address = (ulong)cells, aperture = (ulong)(volatile generic int *)&tile[0];
  // These registers say where the values are. s40 is written last.
  __asm volatile("v_mov_b32 v20, %0\n v_mov_b32 v21, %1\n v_mov_b32 v22, %2\n"
                 "v_mov_b32 v23, %3\n v_mov_b32 v24, %4\n" WAIT "\n s_mov_b32 s40, 0x1234"
                 :
                 : "v"(400 + item), "v"((uint)(ulong)&own[1]), "v"((uint)address),
                   "v"((uint)(address >> 32)), "v"((uint)(aperture >> 32))
                 : "v20", "v21", "v22", "v23", "v24", "s40", "memory");
  while (!cells[GATE]) __builtin_amdgcn_s_sleep(20);
  if (item == 0) cells[WATCHED] = 1;
  // The wave stays for a moment, since most GPUs report a watched access late.
  while (cells[GATE] < 2) __builtin_amdgcn_s_sleep(20);
  __asm volatile("v_mov_b32 %0, v20" : "=v"(result));
  cells[RESULTS + item] = result;
}

// The kernels of the trials; trials.rs has the same numbers.

enum { MEETING = 128, CULPRIT = 5 };
#define STRAY ((global int *)0x123450008)

// A debugger reads the cell at `at`, whose address is in v22 and v23, and adds one.
kernel void visit(volatile global int *cells, volatile global int *at) {
  *at = 4321;
  __asm volatile("v_mov_b32 v22, %0\n v_mov_b32 v23, %1\n" WAIT
                 :
                 : "v"((uint)(ulong)at), "v"((uint)((ulong)at >> 32))
                 : "v22", "v23", "memory");
  __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "");
  __builtin_debugtrap();
  __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "");
  cells[0] = *at;
}

// Each work-item ends up with the number of its mirror image.
kernel void meet(volatile global int *cells) {
  volatile local int tile[MEETING];
  int item = __builtin_amdgcn_workitem_id_x();
  tile[item] = item;
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
  cells[item] = tile[MEETING - 1 - item];
}

// The wave waits for its bad store, with the address still in its registers.
kernel void stray(global int *cells) {
  int item = __builtin_amdgcn_workitem_id_x();
  global int *at = item == CULPRIT ? STRAY : cells + item;
  *at = 1;
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "");
  __asm volatile("s_nop 0" : : "v"(at) : "memory");
}

// With this many registers, the compiler releases them after the store, from gfx11.
kernel void stray_last(global int *cells) {
  int item = __builtin_amdgcn_workitem_id_x();
  __asm volatile("" : : : "v200");
  *(item == CULPRIT ? STRAY : cells + item) = 1;
}
