// The number types of machine learning, in variables, in LDS and in buffers.
#include "sample.h"
#include <hip/hip_bfloat16.h>
#include <hip/hip_fp16.h>

#if HIP_VERSION_MAJOR >= 7
#include <hip/hip_fp4.h>
#include <hip/hip_fp8.h>
#define EXPECT(number, value) (float(number) == value ? void() : __builtin_trap())
#else
// Older headers lack these.
struct __hip_fp8_e4m3 { unsigned char __x; };
struct __hip_fp8x2_e5m2 { unsigned short __x; };
struct __hip_fp4_e2m1 { unsigned char __x; };
struct __hip_fp4x4_e2m1 { unsigned short __x; };
#define EXPECT(number, value)
#endif
// HIP's headers for six bits and for four cannot both be included.
struct __hip_fp6_e2m3 { unsigned char __x; };

__device__ _Float16 *by_program, *by_debugger;

template <typename T> __device__ T with_bits(unsigned bits) {
  T number;
  number.__x = bits;
  return number;
}

__device__ hip_bfloat16 doubled(hip_bfloat16 number) {
  number.data += 0x80;
  return number;
}

template <typename T> __global__ void mix(const __half *halves, const hip_bfloat16 *brains, T *out) {
  extern __shared__ T staged[];
  _Float16 raw = 1.5f;
  by_program = &raw;
  __half wrapped = halves[3];
  __half2 pair = __halves2half2(halves[1], halves[2]);
  hip_bfloat16 brain = doubled(brains[0]);
  auto eight = with_bits<__hip_fp8_e4m3>(0xbc);
  auto eights = with_bits<__hip_fp8x2_e5m2>(0x7c3e);
  auto six = with_bits<__hip_fp6_e2m3>(0x1f);
  auto four = with_bits<__hip_fp4_e2m1>(0x5);
  auto fours = with_bits<__hip_fp4x4_e2m1>(0xf731);
  EXPECT(eight, -1.5f);
  EXPECT(four, 3);
  staged[threadIdx.x] = 10 + threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = staged[3]; // all are set
  if (by_debugger && *by_debugger != raw)
    __builtin_trap();
}

int main() {
  // 0, 0.25, -2, 1000, infinity, NaN, the least and the greatest.
  unsigned short half_bits[] = {0, 0x3400, 0xc000, 0x63d0, 0x7c00, 0x7e00, 1, 0x7bff};
  // 1.25, -0.00100, 16384, the greatest and 0.
  unsigned short brain_bits[] = {0x3fa0, 0xba83, 0x4680, 0x7f7f, 0};
  __half *halves;
  hip_bfloat16 *brains;
  double *out;
  (void)hipMalloc(&halves, sizeof half_bits);
  (void)hipMalloc(&brains, sizeof brain_bits);
  (void)hipMalloc(&out, 64 * sizeof(double));
  (void)hipMemcpy(halves, half_bits, sizeof half_bits, hipMemcpyHostToDevice);
  (void)hipMemcpy(brains, brain_bits, sizeof brain_bits, hipMemcpyHostToDevice);
  mix<<<1, 64, 64 * sizeof(double)>>>(halves, brains, out);
  hipError_t status = hipDeviceSynchronize();
  return status; // after the kernel
}
