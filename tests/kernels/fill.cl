// The kernels of worker.py.

kernel void fill(global int *table, long index) { table[index] = 7; }

kernel void await(global volatile int *flag, long wanted) {
  while (*flag != wanted) {}
}
