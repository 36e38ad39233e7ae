// The runtime takes a queue's scratch memory back while one dispatch uses it and another waits.

#include <hsa/hsa_ext_amd.h>
#include <unistd.h>

#include <thread>

#include "../../../tests/kernels/sample.h"

// Older headers lack this.
extern "C" hsa_status_t hsa_amd_agent_set_async_scratch_limit(hsa_agent_t, size_t);

constexpr int WORDS = 256;

// Keeps an array in scratch memory until the host opens the gate.
__global__ void hold(volatile int *gate, int *sum) {
  volatile int words[WORDS];
  for (int i = 0; i < WORDS; i++) words[i] = i;
  gate[0] = 1;
  while (!gate[1]) __builtin_amdgcn_s_sleep(1);
  for (int i = 0; i < WORDS; i++) *sum += words[i];
}

int main() {
  int *sums = pinned<int>(2);
  volatile int *gate = pinned<int>(2);
  hold<<<1, 1>>>(gate, sums);
  hold<<<1, 1>>>(gate, sums + 1);
  while (!gate[0]) usleep(1000);

  hsa_agent_t gpu;
  auto keep_last = [](hsa_agent_t agent, void *last) {
    *static_cast<hsa_agent_t *>(last) = agent;
    return HSA_STATUS_SUCCESS;
  };
  hsa_iterate_agents(keep_last, &gpu);
  std::thread opener([=] {
    usleep(100000);
    gate[1] = 1;
  });
  hsa_status_t status = hsa_amd_agent_set_async_scratch_limit(gpu, 4096);
  int waited = gate[1];
  opener.join();
  CHECK(hipDeviceSynchronize());
  std::printf("status %#x, waited %d, sums %d %d\n", status, waited, sums[0], sums[1]);
}
