// Work-items that cooperate: LDS, barriers, atomics and cross-lane operations.
#pragma once
#include "check.h"

constexpr int GROUP = 192, GROUPS = 3, ITEMS = GROUP * GROUPS;

BOTH inline uint32_t value_of(int item) { return (item + 1) * 2654435761u; }

__device__ __attribute__((noinline)) inline double through_any_pointer(const double *pointer) {
  return *pointer;
}

__global__ void share(uint32_t *sums, double *mixed) {
  __shared__ uint32_t partial[GROUP];
  __shared__ int8_t bytes[GROUP];
  __shared__ double doubles[GROUP];
  extern __shared__ uint4 quads[];
  int own = threadIdx.x, item = blockIdx.x * GROUP + own;
  partial[own] = value_of(item);
  bytes[own] = own;
  doubles[own] = item;
  quads[own] = make_uint4(own, 1, 2, 3 * own);
  __syncthreads();
  for (int step = 1; step < GROUP; step *= 2) {
    uint32_t before = own >= step ? partial[own - step] : 0;
    __syncthreads();
    partial[own] += before;
    __syncthreads();
  }
  #ifdef __OPTIMIZE__ // Without it, clang cannot compile this reduction for gfx10 and later.
  sums[item] = partial[own] + __syncthreads_count(own % 3 == 0);
#else
  sums[item] = partial[own] + GROUP / 3;
#endif
  int opposite = GROUP - 1 - own;
  double local = -1;
  mixed[item] = 0.5;
  const double *places[] = {&doubles[opposite], &local, &mixed[item]};
  uint4 quad = quads[opposite];
  mixed[item] = through_any_pointer(places[own % 3]) + bytes[opposite] + quad.x + quad.y + quad.w +
                doubles[own % 64] + doubles[own % 64 + 64];
}

inline void check_sharing() {
  auto sums = pinned<uint32_t>(ITEMS);
  auto mixed = pinned<double>(ITEMS);
  share<<<GROUPS, GROUP, GROUP * sizeof(uint4)>>>(sums, mixed);
  CHECK(hipDeviceSynchronize());
  uint32_t sum = 0;
  for (int item = 0; item < ITEMS; ++item) {
    int own = item % GROUP, first = item - own, opposite = GROUP - 1 - own;
    sum = (own ? sum : 0) + value_of(item);
    EXPECT("together", item, sums[item], sum + GROUP / 3);
    double places[] = {double(first + opposite), -1, 0.5};
    double rest = int8_t(opposite) + 4 * opposite + 1 + 2 * (first + own % 64) + 64;
    EXPECT("together", item, mixed[item], places[own % 3] + rest);
  }
}

struct Totals {
  unsigned long long wide, wide_most;
  double real;
  float single, single_most;
  int least;
  unsigned tickets, most, all, any, parity, ring, down, swapped, compared;
};

__device__ inline void contribute(Totals *totals, int item) {
  uint32_t value = value_of(item);
  atomicAdd(&totals->wide, value);
  atomicMax(&totals->wide_most, (unsigned long long)value << 7);
  atomicAdd(&totals->real, 0.25 * item);
  atomicAdd(&totals->single, 0.5f);
  atomicMax(&totals->single_most, float(item));
  atomicMin(&totals->least, int(value));
  atomicMax(&totals->most, value);
  atomicAnd(&totals->all, value | 0x1230);
  atomicOr(&totals->any, value & 0x8421);
  atomicXor(&totals->parity, atomicAdd(&totals->tickets, 1) * 77);
  atomicInc(&totals->ring, 9);
  atomicSub(&totals->down, 3);
  atomicExch(&totals->swapped, 5);
  if (item % 16 == 0)
    for (unsigned seen = 0, was; (was = atomicCAS(&totals->compared, seen, seen + 2)) != seen;)
      seen = was;
}

// All work-items add to totals[0], and each workgroup to a copy of its own in LDS.
__global__ void accumulate(Totals *totals) {
  __shared__ Totals shared;
  if (threadIdx.x == 0)
    shared = totals[1 + blockIdx.x];
  __syncthreads();
  contribute(totals, blockIdx.x * GROUP + threadIdx.x);
  contribute(&shared, threadIdx.x);
  __syncthreads();
  if (threadIdx.x == 0)
    totals[1 + blockIdx.x] = shared;
}

inline void check_atomics() {
  auto totals = pinned<Totals>(1 + GROUPS);
  for (int copy = 0; copy <= GROUPS; ++copy)
    totals[copy].all = ~0u;
  accumulate<<<GROUPS, GROUP>>>(totals);
  CHECK(hipDeviceSynchronize());
  for (int copy = 0; copy <= GROUPS; ++copy) {
    unsigned count = copy ? GROUP : ITEMS;
    Totals got = totals[copy], wanted = {.all = ~0u};
    for (unsigned item = 0; item < count; ++item) {
      uint32_t value = value_of(item);
      wanted.wide += value;
      wanted.real += 0.25 * item;
      wanted.least = std::min(wanted.least, int(value));
      wanted.most = std::max(wanted.most, value);
      wanted.all &= value | 0x1230;
      wanted.any |= value & 0x8421;
      wanted.parity ^= item * 77;
    }
    EXPECT("together", copy, got.wide, wanted.wide);
    EXPECT("together", copy, got.wide_most, uint64_t(wanted.most) << 7);
    EXPECT("together", copy, got.real, wanted.real);
    EXPECT("together", copy, got.single, count / 2);
    EXPECT("together", copy, got.single_most, count - 1);
    EXPECT("together", copy, got.least, wanted.least);
    EXPECT("together", copy, got.most, wanted.most);
    EXPECT("together", copy, got.all, wanted.all);
    EXPECT("together", copy, got.any, wanted.any);
    EXPECT("together", copy, got.parity, wanted.parity);
    EXPECT("together", copy, got.ring, count % 10);
    EXPECT("together", copy, got.down, -3 * count);
    EXPECT("together", copy, got.swapped, 5);
    EXPECT("together", copy, got.compared, count / 8);
  }
}

struct Exchanged {
  uint64_t ballot;
  uint32_t lanes, lane, first, seventh, rotated, up, butterfly, votes, swizzled, shifted, quad;
};

__global__ void exchange(Exchanged *all) {
  int item = threadIdx.x;
  uint32_t value = value_of(item);
  Exchanged &own = all[item];
  own.lanes = __builtin_amdgcn_wavefrontsize();
  own.lane = __builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0));
  own.ballot = __ballot(value & 0x100);
  own.votes = __any(item == 70) | __all(item < 40) << 1;
  own.seventh = __builtin_amdgcn_readlane(value, 7);
  own.rotated = __shfl(value, item + 5, 32);
  own.up = __shfl_up(value, 3, 16);
  own.butterfly = value;
  for (int distance = 16; distance; distance /= 2)
    own.butterfly += __shfl_xor(own.butterfly, distance, 32);
  own.swizzled = __builtin_amdgcn_ds_swizzle(value, 0x101f);
  own.shifted = __builtin_amdgcn_update_dpp(9u, value, 0x112, 0xf, 0xf, false);
  own.quad = value + __builtin_amdgcn_mov_dpp(value, 0x1b, 0xf, 0xf, true);
  if (item % 32 >= 3)
    own.first = __builtin_amdgcn_readfirstlane(value);
}

inline void check_exchanges() {
  auto all = pinned<Exchanged>(GROUP);
  exchange<<<1, GROUP>>>(all);
  CHECK(hipDeviceSynchronize());
  int lanes = all->lanes == 32 ? 32 : 64;
  for (int item = 0; item < GROUP; ++item) {
    Exchanged got = all[item];
    int first = item / lanes * lanes, half = item / 32 * 32;
    uint64_t ballot = 0;
    uint32_t sum = 0;
    for (int lane = 0; lane < lanes; ++lane) {
      ballot |= uint64_t(value_of(first + lane) >> 8 & 1) << lane;
      sum += lane < 32 ? value_of(half + lane) : 0;
    }
    EXPECT("together", item, got.lane, item % lanes);
    EXPECT("together", item, got.ballot, ballot);
    EXPECT("together", item, got.votes, (first == 64) | (first + lanes <= 40) << 1);
    EXPECT("together", item, got.seventh, value_of(first + 7));
    EXPECT("together", item, got.rotated, value_of(half + (item + 5) % 32));
    EXPECT("together", item, got.up, value_of(item % 16 < 3 ? item : item - 3));
    EXPECT("together", item, got.butterfly, sum);
    EXPECT("together", item, got.swizzled, value_of(item ^ 4));
    EXPECT("together", item, got.shifted, item % 16 < 2 ? 9 : value_of(item - 2));
    EXPECT("together", item, got.quad, value_of(item) + value_of(item ^ 3));
    EXPECT("together", item, got.first, item % 32 >= 3 ? value_of(first + 3) : 0);
  }
  std::printf("waves of %d\n", lanes);
}
