// An OpenMP target region that calls a function.
#include <stdio.h>

#pragma omp declare target
__attribute__((noinline)) int scale(int value, int factor) {
  int scaled = value * factor;
  return scaled + 1;
}
#pragma omp end declare target

int main(void) {
  int values[64], factor = 3, total = 0;
#pragma omp target teams distribute parallel for num_teams(1) thread_limit(64) map(from : values)
  for (int i = 0; i < 64; i++) {
    int input = i + 10;
    values[i] = scale(input, factor);
  }
  for (int i = 0; i < 64; i++)
    total += values[i];
  printf("total %d\n", total);
}
