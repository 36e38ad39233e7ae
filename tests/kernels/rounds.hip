// A job that checks all it does, and exits with 1 at a wrong result. It obeys the letters of its
// input, and answers each with "done COUNT". With `busy`, it also does rounds while it waits.
// With `late`, it reads one letter before it starts the runtime.
// Usage: rounds MODULE idle|busy|late [COUNT]
//   r  a round on the GPU     l  load MODULE, run it and unload it     f  fork a child
//   s  raise a signal         x  exec itself
#include "sample.h"

#include <csignal>
#include <poll.h>
#include <string>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

constexpr int GROUPS = 6, BLOCK = 32, CELLS = GROUPS * BLOCK;

// A workgroup is one wave, which passes the address `site` once.
__global__ void advance(int *cells, unsigned long *site) {
  *site = __builtin_amdgcn_s_getpc();
  cells[blockIdx.x * BLOCK + threadIdx.x] += 3;
}

static int *cells, *total;
static unsigned long *site;
static long rounds;
static volatile sig_atomic_t signals;

static void require(bool holds, const char *what) {
  if (holds) return;
  std::printf("wrong %s\n", what);
  std::exit(1);
}

// Every round and every letter ends here.
void checkpoint() {}

// For a debugger to call.
void nap() { usleep(1500); }

static void do_round() {
  advance<<<GROUPS, BLOCK>>>(cells, site);
  CHECK(hipDeviceSynchronize());
  require(sum(cells, CELLS) == 3 * CELLS * ++rounds, "round");
}

static void load(const char *path) {
  hipModule_t module;
  hipFunction_t kernel;
  void *arguments[] = {&total};
  const int before = *total;
  CHECK(hipModuleLoad(&module, path));
  CHECK(hipModuleGetFunction(&kernel, module, "first"));
  CHECK(hipModuleLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr));
  CHECK(hipDeviceSynchronize());
  CHECK(hipModuleUnload(module));
  require(*total == before + 1, "module");
}

static void fork_child() {
  int status;
  const pid_t child = fork();
  if (!child) checkpoint(), _exit(0);
  require(waitpid(child, &status, 0) == child && !status, "child");
}

static void raise_signal() {
  signals = 0;
  std::signal(SIGUSR1, [](int) { signals = signals + 1; });
  raise(SIGUSR1);
  require(signals == 1, "signal");
}

int main(int argc, char **argv) {
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  setlinebuf(stdout);
  std::printf("job %d starts\n", getpid());
  if (char letter; !std::strcmp(argv[2], "late")) require(read(0, &letter, 1) == 1, "start");
  cells = pinned<int>(CELLS), total = pinned<int>(1), site = pinned<unsigned long>(1);
  do_round();
  int count = argc > 3 ? std::atoi(argv[3]) : 0;
  std::printf("%d: site %lx checkpoint %lx nap %lx cells %lx\n", count, *site, (long)checkpoint,
              (long)nap, (long)cells);
  for (char letter;; count++) {
    std::printf("done %d\n", count);
    for (pollfd input{0, POLLIN}; !std::strcmp(argv[2], "busy") && poll(&input, 1, 1) < 1;)
      do_round(), checkpoint();
    if (read(0, &letter, 1) != 1) return 0;
    if (letter == 'r') do_round();
    if (letter == 'l') load(argv[1]);
    if (letter == 'f') fork_child();
    if (letter == 's') raise_signal();
    if (letter == 'x') execl(argv[0], argv[0], argv[1], argv[2], std::to_string(count + 1).c_str(), NULL);
    checkpoint();
  }
}
