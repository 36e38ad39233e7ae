// The device's maths library against the host's, within the device library's stated error.
#pragma once
#include "check.h"

template <typename F, typename U> BOTH void libm_of(Input in, Results &out) {
  F any = bits_as<F>(U(in.a)), other = bits_as<F>(U(in.b));
  F small = F(int16_t(in.b)) / 1024, unit = F(int16_t(in.c)) / 32768;
  // Large angles take the long way of range reduction.
  NEAR(4, std::sin(any));
  NEAR(4, std::cos(small));
  NEAR(5, std::tan(any));
  NEAR(4, std::asin(unit));
  NEAR(4, std::acos(unit));
  NEAR(6, std::atan2(small, unit));
  NEAR(3, std::exp(small));
  NEAR(3, std::exp2(any));
  NEAR(3, std::expm1(unit));
  NEAR(3, std::log(any));
  NEAR(3, std::log10(any));
  NEAR(2, std::log1p(unit));
  NEAR(16, std::pow(std::fabs(small), unit * 9));
  NEAR(4, std::cbrt(any));
  NEAR(4, std::hypot(small, unit));
  NEAR(4, std::sinh(small));
  NEAR(5, std::tanh(unit));
  NEAR(16, std::erf(unit));
  NEAR(16, std::tgamma(std::fabs(small)));
  SAME(std::fmod(any, other));
  SAME(std::remainder(small, unit));
  SAME(std::ldexp(any, int8_t(in.c)));
  SAME(std::nextafter(any, other));
  SAME(std::lround(small));
  int exponent = 0;
  SAME(std::frexp(any, &exponent));
  SAME(std::isfinite(any) ? exponent : 0);
}

BOTH inline void libm(Input in, Results &out) {
  libm_of<float, uint32_t>(in, out);
  libm_of<double, uint64_t>(in, out);
}
