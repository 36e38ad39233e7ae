// Float arithmetic and conversions, which IEEE 754 fixes to the bit.
#pragma once
#include "integers.h"

// The two sides treat signalling NaNs and the sign of a zero differently in min and max.
template <typename F> BOTH F ordinary(F x) { return x != x || x == 0 ? F(1) : x; }

template <typename F, typename U> BOTH __forceinline__ void floats_of(Input in, Results &out) {
  F x = bits_as<F>(U(in.a)), y = bits_as<F>(U(in.b)), z = bits_as<F>(U(in.c));
  F small = F(int16_t(in.a)) / F(64);
  SAME(F(x + y));
  SAME(F(F(-x * __builtin_elementwise_abs(y)) - z));
  SAME(F(x / y));
  SAME(F(F(1) / z));
  SAME(F(small / F(int16_t(in.b))));
  SAME(__builtin_elementwise_fma(x, y, z));
  SAME(__builtin_elementwise_fma(small, F(0.37), F(3.3)));
  SAME(__builtin_elementwise_sqrt(x));
  SAME(__builtin_elementwise_min(ordinary(x), __builtin_elementwise_max(ordinary(y), ordinary(z))));
  SAME(__builtin_elementwise_min(__builtin_elementwise_max(ordinary(small), F(0)), F(1)));
  SAME(__builtin_elementwise_floor(small));
  SAME(__builtin_elementwise_ceil(small));
  SAME(__builtin_elementwise_trunc(x));
  SAME(__builtin_elementwise_rint(small));
  SAME(__builtin_elementwise_round(small));
  SAME(__builtin_elementwise_copysign(x, y));
  SAME((x < y) | (x <= z) << 1 | (x == y) << 2 | (y != z) << 3 | !(x > z) << 4 | !(y >= z) << 5);
  SAME(__builtin_isnan(x) | __builtin_isinf(y) << 1 | __builtin_isnormal(z) << 2 |
       __builtin_issubnormal(x) << 3 | __builtin_iszero(y) << 4);
  SAME(x < y ? -z : small);
  SAME(int(small) + int16_t(small) + uint32_t(small < 0 ? -small : small));
  SAME(F(int32_t(in.a)));
  SAME(F(uint16_t(in.b)));
  SAME(F(uint8_t(in.c >> 8)));
  SAME(float(x));
  SAME(double(x));
  SAME(_Float16(x));
}

BOTH __forceinline__ void floats(Input in, Results &out) {
  floats_of<_Float16, uint16_t>(in, out);
  floats_of<float, uint32_t>(in, out);
  floats_of<double, uint64_t>(in, out);
  SAME(float(in.a));
  SAME(double(int64_t(in.b)));
  SAME(int64_t(float(int32_t(in.a)) * 1000.5f));
  SAME(uint64_t(double(in.b >> 1) / 3));

  auto h = bits_as<Short<_Float16, 4>>(in.a), g = bits_as<Short<_Float16, 4>>(in.b);
  Short<_Float16, 2> sum = h.xy + g.wz, product = -h.zw * g.xx;
  Short<_Float16, 2> fused = __builtin_elementwise_fma(h.yx, g.zw, Short<_Float16, 2>(2));
  auto u = bits_as<Short<float, 2>>(in.a), v = bits_as<Short<float, 2>>(in.b);
  Short<float, 2> pair = __builtin_elementwise_fma(u, v.yx, -u) + v * 2;
  for (int i = 0; i < 2; ++i) {
    SAME(sum[i]);
    SAME(product[i]);
    SAME(fused[i]);
    SAME(pair[i]);
  }
  SAME(__builtin_fmaf(h.y, g.x, u.x));
  SAME(_Float16(__builtin_fmaf(h.z, v.x, g.w)));
}
