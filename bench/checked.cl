// The kernels that the checker and Oclgrind both run. Each has `side` squared work-items.
#define TILE 16

kernel void product(global const float *a, global const float *b, global float *c, int side) {
  local float tile_a[TILE][TILE], tile_b[TILE][TILE];
  int x = get_local_id(0), y = get_local_id(1);
  int column = get_global_id(0), row = get_global_id(1);
  float sum = 0;
  for (int start = 0; start < side; start += TILE) {
    tile_a[y][x] = a[row * side + start + x];
    tile_b[y][x] = b[(start + y) * side + column];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = 0; k < TILE; k++)
      sum += tile_a[y][k] * tile_b[k][x];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  c[row * side + column] = sum;
}

kernel void reduction(global const float *a, global const float *b, global float *c, int side) {
  local float sums[TILE * TILE];
  int own = get_local_id(1) * TILE + get_local_id(0);
  int group = get_group_id(1) * get_num_groups(0) + get_group_id(0);
  sums[own] = a[group * TILE * TILE + own];
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int step = TILE * TILE / 2; step > 0; step /= 2) {
    if (own < step)
      sums[own] += sums[own + step];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  if (own == 0)
    c[group] = sums[0];
}

kernel void stencil(global const float *a, global const float *b, global float *c, int side) {
  int x = get_global_id(0), y = get_global_id(1), at = y * side + x;
  if (x > 0 && y > 0 && x < side - 1 && y < side - 1)
    c[at] = 0.2f * (a[at] + a[at - 1] + a[at + 1] + a[at - side] + a[at + side]);
}
