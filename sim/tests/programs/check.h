// Runs one function on the GPU and on the host, with the same inputs, and compares.
#pragma once
#include "../../../tests/kernels/sample.h"

#include <cmath>
#include <cstdint>
#include <vector>

// A fused multiply-add must be asked for, or the two sides would round differently.
#pragma clang fp contract(off)

#define BOTH __host__ __device__

inline long checked, wrong;

// Counts one check, and prints the first few that fail.
inline void expect(bool right, const char *part, int line, int item, uint64_t got, uint64_t wanted) {
  ++checked;
  if (!right && ++wrong <= 20)
    std::printf("%s.h:%d: item %d has %#lx, not %#lx\n", part, line, item, got, wanted);
}

#define EXPECT(part, item, got, wanted)                                                            \
  expect((got) == (wanted), part, __LINE__, item, got, wanted)

template <typename To, typename From> BOTH To bits_as(From from) {
  return __builtin_bit_cast(To, from);
}

// One result. A float's `infinity` is that format's bits for it, and an integer's is 0.
struct Result {
  uint64_t bits, infinity;
  int line, tolerance;
};

constexpr int MAX_RESULTS = 160;

struct Results {
  Result *next;

  BOTH __attribute__((noinline)) void keep(uint64_t bits, uint64_t infinity, int line, int ulps) {
    *next++ = {bits, infinity, line, ulps};
  }
  template <typename T> BOTH void add(T value, int line, int) { keep(value, 0, line, 0); }
  BOTH void add(_Float16 value, int line, int ulps) {
    keep(bits_as<uint16_t>(value), 0x7c00, line, ulps);
  }
  BOTH void add(float value, int line, int ulps) {
    keep(bits_as<uint32_t>(value), 0x7f800000, line, ulps);
  }
  BOTH void add(double value, int line, int ulps) {
    keep(bits_as<uint64_t>(value), 0x7ff0000000000000, line, ulps);
  }
};

// Both sides must give the same bits, except that any NaN equals any other.
#define SAME(...) out.add((__VA_ARGS__), __LINE__, 0)
// The sides may differ by so many units in the last place.
#define NEAR(ulps, ...) out.add((__VA_ARGS__), __LINE__, ulps)

inline bool agree(Result got, Result wanted) {
  if (got.line != wanted.line || !wanted.infinity)
    return got.line == wanted.line && got.bits == wanted.bits;
  uint64_t sign = wanted.infinity + (wanted.infinity & -wanted.infinity);
  bool got_nan = (got.bits & ~sign) > wanted.infinity;
  bool wanted_nan = (wanted.bits & ~sign) > wanted.infinity;
  if (got_nan || wanted_nan)
    return got_nan == wanted_nan;
  auto gap = got.bits > wanted.bits ? got.bits - wanted.bits : wanted.bits - got.bits;
  return gap <= uint64_t(wanted.tolerance);
}

struct Input {
  uint64_t a, b, c;
};

inline uint64_t random_bits() {
  static uint64_t state = 1;
  uint64_t z = state += 0x9e3779b97f4a7c15;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return z ^ z >> 31;
}

// Mostly random bits, with small numbers and the ends of each type's range among them.
inline uint64_t random_input() {
  static const uint64_t edges[] = {
      0, 1, ~0ul, 0x80000000, 0x7fffffff, 0xffffffff, 0x8000, 0x7c00, 0x7f800000, 0x00800000,
      0x3f800000, 0x7f7fffff, 1ul << 63, 0x7ff0ul << 48, 0x0010ul << 48, 0x7fe8ul << 48,
      0x3ff0ul << 48, 0x0003ul << 48};
  uint64_t bits = random_bits(), kind = random_bits();
  if (kind % 8 == 0)
    return edges[bits % std::size(edges)];
  return kind % 8 == 1 ? bits >> (kind >> 58) : bits;
}

using Part = void(Input, Results &);

template <Part part> __global__ void on_gpu(const Input *inputs, Result *results, int count) {
  int item = blockIdx.x * blockDim.x + threadIdx.x;
  if (item < count) {
    Results out{results + item * MAX_RESULTS};
    part(inputs[item], out);
  }
}

// Here the inputs are the same for a whole wave, so the scalar unit does the work.
template <Part part>
__global__ void on_gpu_uniformly(const Input *__restrict__ inputs, Result *__restrict__ results) {
  Results out{results + blockIdx.x * MAX_RESULTS};
  [[clang::always_inline]] part(inputs[blockIdx.x], out);
}

template <Part part, bool uniform = false> void compare(const char *name, int count) {
  Input *inputs = pinned<Input>(count);
  Result *results = pinned<Result>(count * MAX_RESULTS);
  for (int item = 0; item < count; ++item)
    inputs[item] = {random_input(), random_input(), random_input()};
  if constexpr (uniform)
    on_gpu_uniformly<part><<<count, 1>>>(inputs, results);
  else
    on_gpu<part><<<(count + 127) / 128, 128>>>(inputs, results, count);
  CHECK(hipDeviceSynchronize());
  for (int item = 0; item < count; ++item) {
    Result wanted[MAX_RESULTS], *got = results + item * MAX_RESULTS;
    Results out{wanted};
    part(inputs[item], out);
    for (Result *one = wanted; one < out.next; ++one, ++got)
      expect(agree(*got, *one), name, one->line, item, got->bits, one->bits);
  }
  CHECK(hipHostFree(inputs));
  CHECK(hipHostFree(results));
}
