// Uses every GPU of the node. With "hang", the last kernel waits for ever. With "fork", a child
// and then a new image of the process use the GPUs as well.

#include <sys/wait.h>
#include <unistd.h>

#include <vector>

#include "../../../tests/kernels/sample.h"

__global__ void add(int *values, int amount) { values[blockIdx.x * blockDim.x + threadIdx.x] += amount; }

__global__ void hang(volatile int *started) {
  for (*started = 1;;) __builtin_amdgcn_s_sleep(1);
}

// Passes an array from each GPU to the next, then copies a rectangle out of it.
static void relay() {
  constexpr int SIDE = 256, BYTES = SIDE * SIDE * sizeof(int);
  std::vector<int> host(SIDE * SIDE);
  for (int i = 0; i < SIDE * SIDE; i++) host[i] = i;
  int count, *previous = host.data();
  CHECK(hipGetDeviceCount(&count));
  for (int device = 0; device < count; device++) {
    int *values;
    CHECK(hipSetDevice(device));
    CHECK(hipMalloc(&values, BYTES));
    CHECK(hipMemcpy(values, previous, BYTES, hipMemcpyDefault));
    add<<<SIDE, SIDE>>>(values, 1);
    CHECK(hipDeviceSynchronize());
    previous = values;
  }
  int *corner = pinned<int>(3 * 8);
  CHECK(hipMemcpy2D(corner, 8 * sizeof(int), previous + SIDE + 4, SIDE * sizeof(int), 4 * sizeof(int), 3, hipMemcpyDeviceToHost));
  std::printf("%d GPUs: %d %d %d\n", count, corner[0], corner[2 * 8 + 3], corner[4]);
  std::fflush(stdout);
}

int main(int argc, char **argv) {
  const char *mode = argc > 1 ? argv[1] : "";
  relay();
  if (std::strcmp(mode, "fork") == 0) {
    if (pid_t child = fork()) waitpid(child, nullptr, 0);
    execl(argv[0], argv[0], nullptr);
  }
  if (std::strcmp(mode, "hang") == 0) {
    volatile int *started = pinned<int>(1);
    hang<<<1, 1>>>(started);
    while (!*started) usleep(1000);
    std::printf("process %d hangs\n", getpid());
    std::fflush(stdout);
    for (;;) pause();
  }
}
