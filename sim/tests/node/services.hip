// The runtime's services that lean on the driver. Each prints a line.

#include <unistd.h>

#include <vector>

#include "../../../tests/kernels/sample.h"
// This one needs the runtime's header before it.
#include <hip/hip_cooperative_groups.h>

constexpr int ITEMS = 256;

__global__ void count(int *total) { atomicAdd_system(total, 1); }

__global__ void echo(int *word) {
  while (atomicCAS_system(word, 1, 2) != 1) __builtin_amdgcn_s_sleep(1);
}

__global__ void mirror(int *values) {
  int item = blockIdx.x * blockDim.x + threadIdx.x;
  values[item] = item;
  cooperative_groups::this_grid().sync();
  values[ITEMS + item] = values[ITEMS - 1 - item];
}

static void count_in(const char *name, int *host, int *device) {
  *host = 0;
  count<<<4, ITEMS / 4>>>(device);
  CHECK(hipDeviceSynchronize());
  std::printf("%s: %d\n", name, *host);
}

static void memory() {
  int *managed, *device;
  CHECK(hipMallocManaged(&managed, sizeof(int)));
  count_in("managed", managed, managed);
  static int own[2048];
  CHECK(hipHostRegister(own, sizeof own, hipHostRegisterMapped));
  CHECK(hipHostGetDevicePointer((void **)&device, own, 0));
  count_in("registered", own + 1500, device + 1500);

  size_t before, after, total;
  CHECK(hipMemGetInfo(&before, &total));
  CHECK(hipMalloc(&device, size_t{6} << 30));
  CHECK(hipMemGetInfo(&after, &total));
  CHECK(hipFree(device));
  std::printf("taken: %zu of %zu GiB\n", (before - after) >> 30, total >> 30);
  std::printf("too much: %s\n", hipGetErrorName(hipMalloc(&device, 2 * total)));

  std::vector<int> out(16 << 20), back(out.size());
  for (size_t i = 0; i < out.size(); i++) out[i] = i;
  CHECK(hipMalloc(&device, 4 * out.size()));
  CHECK(hipMemcpy(device, out.data(), 4 * out.size(), hipMemcpyHostToDevice));
  CHECK(hipMemcpy(back.data(), device, 4 * out.size(), hipMemcpyDeviceToHost));
  std::printf("64 MiB came back: %d\n", out == back);
}

// One stream waits for another, whose kernel waits for the host.
static void streams() {
  int *word = pinned<int>(1);
  hipStream_t first, second;
  hipEvent_t start, end;
  CHECK(hipStreamCreate(&first));
  CHECK(hipStreamCreate(&second));
  CHECK(hipEventCreate(&start));
  CHECK(hipEventCreate(&end));
  CHECK(hipEventRecord(start, first));
  CHECK(hipEventSynchronize(start));
  echo<<<1, 1, 0, first>>>(word);
  CHECK(hipEventRecord(end, first));
  CHECK(hipStreamWaitEvent(second, end, 0));
  count<<<1, 1, 0, second>>>(word);
  usleep(50000);
  int early = __atomic_exchange_n(word, 1, __ATOMIC_SEQ_CST);
  CHECK(hipStreamSynchronize(second));
  float milliseconds;
  CHECK(hipEventElapsedTime(&milliseconds, start, end));
  std::printf("ordered: %d then %d, after the host's pause: %d\n", early, *word, milliseconds >= 40);
}

static void cooperate() {
  int *values = pinned<int>(2 * ITEMS);
  void *arguments[] = {&values};
  CHECK(hipLaunchCooperativeKernel((void *)mirror, 4, ITEMS / 4, arguments, 0, nullptr));
  CHECK(hipDeviceSynchronize());
  std::printf("cooperative: %d\n", values[ITEMS]);
}

int main() {
  setbuf(stdout, nullptr);
  memory();
  streams();
  cooperate();
}
