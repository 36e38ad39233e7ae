// The kernel of `wavestub selftest`; mod.rs has the same numbers. tests/first_run.rs compiles it.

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
                 "v_mov_b32 v23, %3\n v_mov_b32 v24, %4\n s_waitcnt 0\n s_mov_b32 s40, 0x1234"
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
