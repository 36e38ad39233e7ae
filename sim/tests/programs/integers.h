// Integer arithmetic in every width, alone and in short vectors.
#pragma once
#include "check.h"

#include <type_traits>

template <typename U> BOTH __forceinline__ void integers_of(Input in, Results &out) {
  using S = std::make_signed_t<U>;
  using Wide = std::conditional_t<sizeof(U) == 8, uint64_t, uint32_t>;
  constexpr int width = 8 * sizeof(U);
  U a = in.a, b = in.b, c = in.c;
  S x = a, y = b, z = c;
  int count = c % width;
  SAME(U(a + b - c));
  SAME(U(Wide(a) * b + c));
  SAME(U(a / U(b | 1)) ^ U(a % U(c | 2)));
  SAME(S(x / S(y & ~1 | 2)) ^ S(x % S(z & ~1 | 4)));
  SAME(U(a / 7) ^ U(x / 10));
  SAME(U(Wide(a) << count) ^ U(b >> count) ^ U(z >> count));
  SAME(U((a & b | ~a & c) ^ ~(b ^ c)));
  SAME(x < y ? (y < z ? y : z) : x);
  SAME(__builtin_elementwise_max(__builtin_elementwise_max(a, b), c));
  SAME(__builtin_elementwise_min(__builtin_elementwise_max(x, S(-9)), S(99)));
  SAME((a < b) | (x <= y) << 1 | (a == c) << 2 | (x > z) << 3 | (b >= c) << 4 | (y != z) << 5);
  SAME(U(x < 0 ? U(0) - a : a));
  SAME(__builtin_elementwise_add_sat(a, b));
  SAME(__builtin_elementwise_sub_sat(x, y));
  SAME(__builtin_popcountg(a) | __builtin_clzg(b, width) << 8 | __builtin_ctzg(c, width) << 16);
  SAME(__builtin_elementwise_bitreverse(a));
  SAME(U(Wide(a) << count | a >> (width - count) % width));
  U result;
  S signed_result;
  SAME(__builtin_add_overflow(a, b, &result) | __builtin_mul_overflow(a, c, &result) << 1 |
       __builtin_sub_overflow(x, y, &signed_result) << 2 |
       __builtin_mul_overflow(x, z, &signed_result) << 3);
}

template <typename T, int N> using Short = T __attribute__((ext_vector_type(N)));

BOTH __forceinline__ void integers(Input in, Results &out) {
  integers_of<uint8_t>(in, out);
  integers_of<uint16_t>(in, out);
  integers_of<uint32_t>(in, out);
  integers_of<uint64_t>(in, out);

  uint32_t a = in.a, b = in.b, c = in.c;
  SAME(uint64_t(a) * b + in.c);
  SAME(uint64_t(int64_t(int(a)) * int(b)) + in.c);
  SAME(uint64_t((unsigned __int128)in.a * in.b >> 64));
  SAME((a & 0xffffff) * (b & 0xffffff) + c);
  SAME(int64_t(int(a << 8) >> 8) * (int(b << 8) >> 8));
  SAME((a >> 5 & 0x3ff) + (int(b << 7) >> 20) + (c >> a % 32 & (1u << b % 32) - 1));
  SAME(__builtin_bswap32(a) ^ __builtin_bswap16(b));
  SAME(a & 0xff00ff00 | b >> 8 & 0xff | c << 16 & 0xff0000);
  SAME(uint32_t(int8_t(a >> 8) * int16_t(b >> 16)) + uint8_t(c >> 16));
  SAME((in.a << 3) + in.b);

  auto p = bits_as<Short<uint16_t, 4>>(in.a), q = bits_as<Short<uint16_t, 4>>(in.b);
  auto r = bits_as<Short<int16_t, 4>>(in.c), s = bits_as<Short<int16_t, 4>>(in.a);
  SAME(bits_as<uint64_t>(p * q.yxwz + p.wwxy - q));
  SAME(bits_as<uint64_t>(p << (q & 15) ^ p >> 3));
  SAME(bits_as<uint64_t>(__builtin_elementwise_min(r, s) >> 2));
  SAME(bits_as<uint64_t>(__builtin_elementwise_add_sat(r, s)));
  SAME(bits_as<uint64_t>(__builtin_elementwise_sub_sat(p, q)));
  auto bytes = bits_as<Short<uint8_t, 4>>(a), others = bits_as<Short<uint8_t, 4>>(b);
  SAME(bits_as<uint32_t>(bytes * others.wzyx + bytes.yyzx));
  uint32_t dot = c, signed_dot = c;
  for (int i = 0; i < 4; ++i) {
    dot += bytes[i] * others[i];
    signed_dot += int8_t(bytes[i]) * int8_t(others[i]);
  }
  SAME(dot);
  SAME(signed_dot);
}
