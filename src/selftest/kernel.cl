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

// Many kinds of instructions, on values that the compiler cannot know. `s_sleep` marks the end.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
typedef half half2_ __attribute__((ext_vector_type(2)));
typedef float float4_ __attribute__((ext_vector_type(4)));
#define KEEP(value) ({ __auto_type kept = (value); __asm volatile("" : : "v"(kept)); })
#define KEEP_SCALAR(value) ({ __auto_type kept = (value); __asm volatile("" : : "s"(kept)); })
#define INTEGERS(keep, a, b)                                                                  \
  keep(a + b), keep(a - b), keep(a * b), keep(a & b), keep(a | ~b), keep(a ^ b),              \
      keep(a << (b & 7)), keep(a >> (b & 7)), keep(a < b ? a : b), keep(a > b ? a : b)
#define REALS(a, b)                                                                           \
  KEEP(a + b), KEEP(a - b), KEEP(a * b), KEEP(a / b), KEEP(a * b + a), KEEP(a < b ? b : -a),  \
      KEEP((int)(a / 16)), KEEP(__builtin_elementwise_floor(a)),                              \
      KEEP(__builtin_elementwise_trunc(a)), KEEP(__builtin_elementwise_roundeven(a))

kernel void exercise(volatile global int *cells) {
  volatile local int tile[ITEMS];
  volatile int own[2];
  uint item = __builtin_amdgcn_workitem_id_x(), u = (item + cells[item]) * 0x9e3779b1u, v = u * 77 + 5;
  int i = u, j = v;
  uint su = __builtin_amdgcn_readlane(u, 3), sv = __builtin_amdgcn_readfirstlane(v);
  ulong x = (ulong)u << 29 ^ v, y = (ulong)v << 31 ^ u, sx = (ulong)su << 27 ^ sv;
  INTEGERS(KEEP, u, v), INTEGERS(KEEP, i, j), INTEGERS(KEEP, x, y), KEEP((long)x >> (v & 31));
  INTEGERS(KEEP_SCALAR, su, sv), INTEGERS(KEEP_SCALAR, (int)su, (int)sv);
  KEEP_SCALAR(sx + (sx << 9)), KEEP_SCALAR(sx & sx >> 3), KEEP_SCALAR(__builtin_popcount(su));
  KEEP(u / (v | 1)), KEEP(i % (j >> 20 | 1)), KEEP((uint)((long)i * j >> 32));
  KEEP(__builtin_popcount(u)), KEEP(__builtin_clz(u | 1)), KEEP(__builtin_ctz(v | 64));
  KEEP(__builtin_bitreverse32(u)), KEEP(__builtin_bswap32(u)), KEEP(u >> 5 & 0x3ff);
  KEEP(i << 9 >> 20), KEEP(u << 7 | u >> 25), KEEP((u & 0xffff) * (v & 0xffff) + u);
  KEEP((int)(short)(u + v) * (char)v), KEEP(u & v | ~u & item);

  float f = i * 0x1p-24f, g = (v >> 8) * 0x1p-20f + 0.5f;
  double d = j * 0x1p-20, e = g * 1.000001;
  REALS(f, g), REALS(d, e), KEEP((float)d), KEEP((uint)g), KEEP(__builtin_fmaxf(f, g));
  KEEP(__builtin_amdgcn_rcpf(g)), KEEP(__builtin_amdgcn_rsqf(g)), KEEP(__builtin_amdgcn_sqrtf(g));
  KEEP(__builtin_amdgcn_exp2f(g)), KEEP(__builtin_amdgcn_logf(g + 2));
  KEEP(__builtin_amdgcn_fractf(f)), KEEP(__builtin_ldexpf(f, item));
  KEEP(__builtin_amdgcn_frexp_mantf(f)), KEEP(__builtin_amdgcn_fmed3f(f, g, 3));
  half2_ h = {f, g};
  KEEP((float)(h.x * h.y + h.y)), KEEP(__builtin_astype(h * h.yx + h, int));
  KEEP(__builtin_astype(h + h.yy, int));

  KEEP(__builtin_amdgcn_mbcnt_lo(su, 0)), KEEP(__builtin_amdgcn_ds_bpermute(item * 28 & 124, i));
  KEEP(__builtin_amdgcn_update_dpp(0, i, 0x111, 15, 15, true));
  KEEP(__builtin_amdgcn_ds_swizzle(i, 0x41f));
  tile[item] = i, own[item & 1] = j, cells[item] = i;
  KEEP(tile[ITEMS - 1 - item]), KEEP((int)((volatile local char *)tile)[item]), KEEP(own[item & 1]);
  KEEP(__atomic_fetch_add(&tile[item], j, __ATOMIC_RELAXED));
  KEEP((int)((volatile global short *)cells)[item]);
  KEEP((int)((volatile global uchar *)cells)[item]);
  if (u & 8) KEEP(cells[item] + 1);
#if defined(__gfx908__) || defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
  // Small integers give one sum in any order.
  KEEP(__builtin_amdgcn_mfma_f32_4x4x1f32(item, 3, (float4_)(1), 0, 0, 0)[0]);
#endif
  __builtin_amdgcn_s_sleep(1);
}
