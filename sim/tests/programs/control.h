// Divergent control flow, calls, recursion and private memory.
#pragma once
#include "check.h"

#define OUT_OF_LINE BOTH inline __attribute__((noinline))

OUT_OF_LINE int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

OUT_OF_LINE uint32_t twice(uint32_t x) { return 2 * x; }
OUT_OF_LINE uint32_t mirrored(uint32_t x) { return __builtin_bswap32(x); }

struct Shape {
  BOTH virtual float area() const = 0;
};
struct Square : Shape {
  float side;
  BOTH Square(float side) : side(side) {}
  BOTH float area() const override { return side * side; }
};
struct Circle : Shape {
  float radius;
  BOTH Circle(float radius) : radius(radius) {}
  BOTH float area() const override { return radius * radius * 3.14f; }
};

struct __attribute__((packed)) Misaligned {
  int8_t tag;
  uint64_t wide;
  int16_t narrow;
  uint32_t words[5];
};

OUT_OF_LINE Misaligned changed(Misaligned record, int index) {
  record.words[index] += record.wide >> 20;
  record.narrow -= record.tag;
  return record;
}

template <typename T> OUT_OF_LINE void sort(T *values, int count) {
  for (int i = 1; i < count; ++i)
    for (int j = i; j > 0 && values[j] < values[j - 1]; --j) {
      T moved = values[j];
      values[j] = values[j - 1];
      values[j - 1] = moved;
    }
}

template <typename T> BOTH T median_of_several(Input in) {
  T values[9];
  for (int i = 0; i < 9; ++i)
    values[i] = T(in.a * (i + 1) >> i ^ in.b);
  sort(values, 5 + in.c % 5);
  return values[2 + in.c % 3];
}

BOTH inline void control(Input in, Results &out) {
  SAME(fibonacci(in.a % 7));
  uint32_t (*functions[])(uint32_t) = {twice, mirrored};
  SAME(functions[in.b % 2](in.a));
  Square square(in.a % 100);
  Circle circle(in.b % 100);
  const Shape *shape = in.c % 3 ? static_cast<Shape *>(&square) : &circle;
  SAME(shape->area());

  int steps = 0;
  for (uint32_t n = in.a % 20 + 1; n != 1; ++steps) {
    if (steps == int(in.b % 16))
      break;
    n = n % 2 ? 3 * n + 1 : n / 2;
  }
  switch (in.c % 6) {
  case 0:
    steps += 100;
    [[fallthrough]];
  case 1:
    steps *= 3;
    break;
  case 4:
    steps = -steps;
  }
  SAME(steps);

  SAME(median_of_several<int8_t>(in));
  SAME(median_of_several<uint16_t>(in));
  SAME(median_of_several<int64_t>(in));
  Misaligned record = {int8_t(in.a), in.b, int16_t(in.c), {1, 2, 3, 4, 5}};
  record = changed(record, in.a % 5);
  SAME(record.words[in.b % 5] + record.narrow + record.wide);

  // Optimised code keeps these in registers, and indexes the registers.
  uint32_t __attribute__((ext_vector_type(32))) table;
  for (int i = 0; i < 32; ++i)
    table[i] = in.a >> i;
  table[in.b % 32] = 7;
  SAME(table[in.c % 32]);
  static const short constants[] = {3, -1, 4, -1, 5, -9, 2, -6};
  SAME(constants[in.a % 8]);
}
