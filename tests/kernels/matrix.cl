// OpenCL C kernels for launcher.hip, which passes 16 by 16 matrices and workgroups of 8 by 8.
#define TILE 8

kernel void vector_copy(global const float *in, global float *out) {
  int index = get_global_id(1) * get_global_size(0) + get_global_id(0);
  float value = in[index];
  out[index] = value;
}

kernel void matrix_multiply(global const float *a, global const float *b, global float *c, int n) {
  local float tile_a[TILE][TILE];
  local float tile_b[TILE][TILE];
  int x = get_local_id(0), y = get_local_id(1);
  int column = get_global_id(0), row = get_global_id(1);
  float sum = 0;
  for (int start = 0; start < n; start += TILE) {
    tile_a[y][x] = a[row * n + start + x];
    tile_b[y][x] = b[(start + y) * n + column];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = 0; k < TILE; k++)
      sum += tile_a[y][k] * tile_b[k][x];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  c[row * n + column] = sum;
}
