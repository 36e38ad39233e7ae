// Bad accesses to memory of each kind. Usage: owners MODE [FILE to wait for]
#include "sample.h"

#include <atomic>
#include <csignal>
#include <sys/time.h>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

constexpr size_t BIG = 4 << 20, WORDS = BIG / sizeof(int);

struct Span {
  long length;
  int *data;
};

__device__ int counters[8];

__global__ void poke(int *other, int *table, long index) {
  table[index] = 7; // the store
  if (other)
    *other = counters[1];
}

__global__ void poke_span(Span span) { span.data[span.length] = 7; }

__global__ void warm(int *other) { *other = 1; }

// The lane that gets the lock never runs on, since its wave's other lanes still spin.
__global__ void spin(int *lock) {
  while (atomicCAS(lock, 0, 1) != 0) {}
  atomicAdd(lock + 1, 1);
}

__global__ void await(volatile int *flag) {
  while (*flag != 9) {}
}

__global__ void divide(float *out, float zero) { out[threadIdx.x] = zero / (threadIdx.x - 5.0f); }

// It stands in for PyTorch's, which is known by its name.
namespace c10::hip::HIPCachingAllocator {
__attribute__((noinline)) int *allocate() {
  void *block;
  CHECK(hipMalloc(&block, BIG));
  return (int *)block;
}
}

__attribute__((noinline)) int *make(size_t bytes) {
  void *memory;
  CHECK(hipMalloc(&memory, bytes)); // the allocation
  return (int *)memory;
}

__attribute__((noinline)) void drop(int *memory) {
  CHECK(hipFree(memory)); // the free
}

__attribute__((noinline)) void start(int *other, int *table, long index, hipStream_t stream = 0) {
  poke<<<2, 1, 0, stream>>>(other, table, index); // the launch
  CHECK(hipGetLastError());
}

std::atomic<int> handled;

// Allocates and launches from threads, across forks and under a rain of signals.
void storm() {
  std::signal(SIGALRM, [](int) { handled++; });
  itimerval often{{0, 200}, {0, 200}};
  setitimer(ITIMER_REAL, &often, nullptr);
  std::vector<std::thread> threads;
  for (int thread = 0; thread < 4; thread++)
    threads.emplace_back([thread] {
      for (int round = 0; round < 100; round++) {
        int *own = make(64 + 64 * thread + round);
        start(nullptr, own, 3);
        drop(own);
      }
    });
  for (int round = 0; round < 20; round++) {
    pid_t child = fork();
    if (!child)
      _exit(5);
    int status = 0;
    while (waitpid(child, &status, 0) < 0) {}
    if (WEXITSTATUS(status) != 5)
      std::exit(3);
  }
  for (auto &thread : threads)
    thread.join();
  often = {};
  setitimer(ITIMER_REAL, &often, nullptr);
  std::printf("the storm is over, with%s signals\n", handled ? "" : "out");
  std::fflush(stdout);
}

int main(int argc, char **argv) {
  auto is = [&](const char *mode) { return !std::strcmp(argv[1], mode); };
  int *small = make(4000), *other = make(256), *table = nullptr;
  CHECK(hipMemset(other, 0, 256));
  warm<<<1, 1>>>(other + 32);
  if (is("storm"))
    storm();
  if (is("after") || is("storm"))
    start(other, make(BIG), WORDS + 16);
  if (is("freed")) {
    drop(table = make(BIG));
    start(other, table, 5);
  }
  if (is("host"))
    start(other, new int[8], 2);
  if (is("null"))
    start(other, nullptr, 300);
  if (is("span"))
    poke_span<<<1, 1>>>({WORDS, make(BIG)});
  if (is("managed"))
    CHECK(hipMallocManaged(&table, BIG));
  if (is("pinned"))
    CHECK(hipHostMalloc(&table, BIG));
  if (is("async"))
    CHECK(hipMallocAsync((void **)&table, BIG, 0));
  if (is("managed") || is("pinned") || is("async"))
    start(nullptr, table, 1L << 40);
  if (is("pool"))
    start(other, c10::hip::HIPCachingAllocator::allocate(), WORDS);
  if (is("small-after"))
    start(other, small, 1000);
  if (is("small-freed")) {
    drop(small);
    make(4000);
    start(other, small, 1);
  }
  if (is("fine"))
    start(other, small, 999);
  if (is("graph")) {
    hipStream_t stream;
    hipGraph_t graph;
    hipGraphExec_t ready;
    table = make(BIG);
    CHECK(hipStreamCreate(&stream));
    CHECK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    for (long index : {0L, 1L, (long)WORDS, 3L})
      start(other, table, index, stream);
    CHECK(hipStreamEndCapture(stream, &graph));
    CHECK(hipGraphInstantiate(&ready, graph, nullptr, nullptr, 0));
    CHECK(hipGraphLaunch(ready, stream)); // the graph starts
  }
  if (is("nan"))
    divide<<<1, 8>>>((float *)other, 0);
  if (is("spin"))
    spin<<<1, 8>>>(other);
  if (is("await")) {
    volatile int *flag = pinned<int>(1);
    *flag = 4;
    await<<<1, 1>>>(flag);
    while (access(argv[2], F_OK))
      usleep(10000);
    *flag = 9;
  }
  if (is("idle"))
    usleep(1500000);
  // Later launches must not be taken for the one that faults.
  warm<<<1, 1>>>(other + 33);
  CHECK(hipDeviceSynchronize());
  std::puts("the program ends");
}
