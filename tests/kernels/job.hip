// A job that checks itself, and goes on until a file exists. Usage: job FILE [fault|hang|idle]
#include "sample.h"

#include <sys/prctl.h>
#include <unistd.h>

constexpr int BLOCK = 128, CELLS = 2 * BLOCK;

__global__ void advance(int *cells, int step) {
  int i = blockIdx.x * BLOCK + threadIdx.x;
  cells[i] += step;
}

__global__ void stuck(volatile int *flags) {
  flags[0] = 1;
  while (!flags[1]) {}
}

volatile long rounds;

void between_rounds() { rounds = rounds + 1; }

int main(int argc, char **argv) {
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  const char *mode = argc > 2 ? argv[2] : "";
  const bool hangs = !std::strcmp(mode, "hang");
  int *cells = pinned<int>(CELLS), *flags = pinned<int>(2);
  long wrong = 0;
  do {
    advance<<<CELLS / BLOCK, BLOCK>>>(cells, 3);
    CHECK(hipDeviceSynchronize());
    between_rounds();
    wrong += sum(cells, CELLS) != 3 * CELLS * rounds;
    if (rounds == 1) {
      if (hangs)
        stuck<<<1, 1>>>(flags);
      while (hangs && !((volatile int *)flags)[0])
        usleep(1000);
      std::printf("job %d runs\n", getpid());
      std::fflush(stdout);
    }
    while ((hangs || !std::strcmp(mode, "idle")) && access(argv[1], F_OK))
      usleep(20000);
    flags[1] = 1;
    usleep(2000);
  } while (access(argv[1], F_OK));
  if (!std::strcmp(mode, "fault"))
    advance<<<1, 1>>>((int *)0x12345000, 1);
  CHECK(hipDeviceSynchronize());
  std::printf("job ends with %ld wrong\n", wrong);
}
