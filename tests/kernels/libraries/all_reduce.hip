// RCCL: a sum over two GPUs. With an argument, the second GPU never joins, so the first one waits.
#include "../sample.h"

#include <rccl/rccl.h>
#include <sys/prctl.h>

int main(int argc, char **) {
  const int count = 64, gpus = 2, joining = argc > 1 ? 1 : gpus;
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  ncclComm_t ranks[gpus];
  float *values[gpus];
  if (ncclCommInitAll(ranks, gpus, nullptr))
    return 3;
  for (int gpu = 0; gpu < gpus; gpu++) {
    values[gpu] = pinned<float>(count);
    values[gpu][0] = 20 + gpu;
  }
  auto all_reduce = [&](int gpus) {
    ncclGroupStart();
    for (int gpu = 0; gpu < gpus; gpu++)
      ncclAllReduce(values[gpu], values[gpu], count, ncclFloat, ncclSum, ranks[gpu], nullptr);
    if (ncclGroupEnd())
      std::exit(3);
    std::printf("launched on %d\n", gpus);
    std::fflush(stdout);
    for (int gpu = 0; gpu < gpus; gpu++) {
      CHECK(hipSetDevice(gpu));
      CHECK(hipDeviceSynchronize());
    }
  };
  // The first one connects the ranks, for which each needs the other.
  all_reduce(gpus);
  all_reduce(joining);
  std::printf("sum %g\n", values[0][0]);
  for (ncclComm_t rank : ranks)
    ncclCommDestroy(rank);
}
