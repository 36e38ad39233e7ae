// Calls, branches, barriers, libm and memory of every kind, for a wide choice of instructions.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable

__attribute__((noinline)) static double curve(double x, __private int *steps) {
  for (*steps = 0; x > 1.0; ++*steps) x = sqrt(x) - cos(x);
  return x;
}

__kernel void mixture(__global float4 *data, __global half *halves, __global uchar *bytes,
                      __global int *total, __constant long *table) {
  __local float4 shared[64];
  __local short small[64];
  size_t i = get_global_id(0), lane = get_local_id(0) % 64;
  int steps, ring[8];
  shared[lane] = data[i];
  small[lane] = bytes[i];
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int k = 0; k < 8; k++) ring[k] = table[k] / (i + 1);
  data[i].x = curve(shared[63 - lane].y, &steps) + pow(data[i].z, data[i].w);
  halves[i] = exp(halves[i]) * (half)small[lane ^ 1];
  if (atomic_add(total, ring[steps % 8]) < 0) __builtin_trap();
}
