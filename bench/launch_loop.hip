// Launches a kernel over and over, and prints the CPU time of that. Usage: launch_loop COUNT
#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <sys/resource.h>

__global__ void fill(int *table) { *table = 7; }

int main(int, char **argv) {
  int *table;
  if (hipMalloc(&table, sizeof *table))
    return 1;
  fill<<<1, 1>>>(table);
  double seconds = 0;
  for (int done = 0; done < std::atoi(argv[1]); done += 1000) {
    // The wait is for wavesim, so it is left out. A full queue would also make the host wait.
    if (hipDeviceSynchronize())
      return 1;
    const std::clock_t start = std::clock();
    for (int launch = 0; launch < 1000; launch++)
      fill<<<1, 1>>>(table);
    seconds += double(std::clock() - start) / CLOCKS_PER_SEC;
  }
  rusage used;
  getrusage(RUSAGE_SELF, &used);
  std::printf("cpu %f peak %ld\n", seconds, used.ru_maxrss);
  return hipDeviceSynchronize();
}
