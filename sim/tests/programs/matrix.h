// A 16 by 16 matrix product on the matrix unit, where the target has one.
#pragma once
#include "integers.h"

BOTH inline float left(int row, int k) { return (row * 3 + k * 5) % 11 - 4; }
BOTH inline float right(int k, int column) { return (k * 7 + column) % 13 - 6; }

// RDNA's builtin, and how many elements of the product each lane holds.
#ifdef RDNA_WAVE64
#define WMMA(suffix) __builtin_amdgcn_wmma_f32_16x16x16_f16_w64##suffix
constexpr int HELD = 4;
#else
#define WMMA(suffix) __builtin_amdgcn_wmma_f32_16x16x16_f16_w32##suffix
constexpr int HELD = 8;
#endif

__global__ void multiply(float *product) {
  int lane = threadIdx.x, line = lane % 16, group = lane / 16;
  if (lane >= __builtin_amdgcn_wavefrontsize())
    return;
#if defined(__gfx908__) || defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
  Short<_Float16, 4> a, b;
  for (int i = 0; i < 4; ++i)
    a[i] = left(line, 4 * group + i), b[i] = right(4 * group + i, line);
  auto d = __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, Short<float, 4>(1), 0, 0, 0);
  for (int i = 0; i < 4; ++i)
    product[16 * (4 * group + i) + line] = d[i];
#elif defined(__GFX11__)
  Short<_Float16, 16> a, b;
  for (int k = 0; k < 16; ++k)
    a[k] = left(line, k), b[k] = right(k, line);
  auto d = WMMA()(a, b, Short<float, HELD>(1));
  for (int i = 0; i < HELD; ++i)
    product[16 * (16 / HELD * i + group) + line] = d[i];
#elif defined(__GFX12__)
  Short<_Float16, HELD> a, b;
  for (int i = 0; i < HELD; ++i)
    a[i] = left(line, HELD * group + i), b[i] = right(HELD * group + i, line);
  auto d = WMMA(_gfx12)(a, b, Short<float, HELD>(1));
  for (int i = 0; i < HELD; ++i)
    product[16 * (group % 2 * 8 + group / 2 * 4 + i) + line] = d[i];
#else
  for (int row = group; row < 16; row += __builtin_amdgcn_wavefrontsize() / 16) {
    float sum = 1;
    for (int k = 0; k < 16; ++k)
      sum += left(row, k) * right(k, line);
    product[16 * row + line] = sum;
  }
#endif
}

inline void check_matrix() {
  auto product = pinned<float>(256);
  multiply<<<1, 64>>>(product);
  CHECK(hipDeviceSynchronize());
  for (int item = 0; item < 256; ++item) {
    float sum = 1;
    for (int k = 0; k < 16; ++k)
      sum += left(item / 16, k) * right(k, item % 16);
    EXPECT("matrix", item, int(product[item]), int(sum));
  }
}
