// A program that debugs itself, to show what only a debugger can see.
//
// stale [unfetched]: patches an instruction, and runs it before and after a suspension.
// halted WAVES [ROUNDS]: launches waves halted, and counts those saved on each XCC.
// invalid: asks for traps on invalid operations, and makes one with and without the clamp mode.

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string>
#include <vector>

#include "../../../tests/kernels/sample.h"

enum Operation { ENABLE = 0, OVERRIDE = 4, LAUNCH_MODE = 5, SUSPEND = 6, RESUME = 7, QUEUES = 13, DEVICES = 14 };

struct Queue {
  uint64_t status, ring, write, read, area;
  uint32_t id, gpu, ring_bytes, type, xcc_bytes, reserved;
};

static uint64_t debug(Operation operation, uint64_t first, uint64_t second = 0, uint64_t third = 0) {
  static int kfd = open("/dev/kfd", O_RDWR);
  uint64_t request[] = {uint64_t(operation) << 32 | getpid(), first, second, third};
  while (ioctl(kfd, 0xc0204b26, request) < 0)
    if (errno != EINTR) std::perror("DBG_TRAP"), std::exit(2);
  return request[3];
}

// Suspends every queue, calls `look` on each AQL queue, and resumes them.
template <typename Look> static void while_suspended(Look look) {
  constexpr uint64_t QUEUE_NEW = 1 << 30, AQL = 2;
  std::vector<Queue> queues(32);
  queues.resize(uint32_t(debug(QUEUES, QUEUE_NEW, uint64_t(queues.data()), sizeof(Queue) << 32 | queues.size())));
  std::vector<uint32_t> ids;
  for (Queue &queue : queues) ids.push_back(queue.id);
  debug(SUSPEND, 0, uint64_t(ids.data()), ids.size());
  for (Queue &queue : queues)
    if (queue.type == AQL) look(queue);
  debug(RESUME, uint64_t(ids.data()), ids.size());
}

// Gives the address of a constant far from its other code, and unless `skip` is set, the constant.
__global__ void constant(uint64_t *out, int skip) {
  uint64_t after;
  uint32_t value = 0;
  asm volatile("s_cmp_lg_u32 %2, 0\n s_getpc_b64 %0\n s_cbranch_scc1 1026\n"
               ".rept 512\n s_nop 0\n .endr\n v_mov_b32 %1, 0x1111\n .rept 512\n s_nop 0\n .endr"
               : "=s"(after), "+v"(value) : "s"(skip) : "scc");
  out[0] = value, out[1] = after + 4 * 514;
}

static void stale(bool skip_at_first) {
  uint64_t *out = pinned<uint64_t>(2);
  auto launch = [&](bool skip = false) {
    constant<<<1, 1>>>(out, skip);
    CHECK(hipDeviceSynchronize());
    std::printf("%lx\n", out[0]);
  };
  // This loads HIP's own kernels. Each load flushes the caches, so ours must be the last.
  CHECK(hipMemset(out, 0, 8));
  launch(skip_at_first);
  uint32_t patched = 0x2222;
  if (pwrite(open("/proc/self/mem", O_RDWR), &patched, 4, out[1]) != 4) std::exit(2);
  launch();
  while_suspended([](Queue &) {});
  launch();
}

__global__ void nothing() {}

static void halted(int waves, int rounds) {
  uint32_t device[30];
  debug(DEVICES, 0, uint64_t(device), sizeof device << 32 | 1);
  nothing<<<1, 1>>>();
  CHECK(hipDeviceSynchronize());
  debug(LAUNCH_MODE, 1);
  nothing<<<waves, 64>>>();
  std::string counts;
  auto count = [&](Queue &queue) {
    std::string own;
    for (uint32_t xcc = 0; xcc < device[27]; xcc++) {
      // On gfx9 a control stack holds two words, one state word, and a word for each wave.
      uint32_t stack_bytes = reinterpret_cast<uint32_t *>(queue.area + xcc * uint64_t{queue.xcc_bytes})[1];
      own += " " + std::to_string(std::max(stack_bytes / 4, 3u) - 3);
    }
    if (own.find_first_not_of(" 0") != own.npos) counts = own;
  };
  while (counts.empty() || --rounds > 0) while_suspended(count);
  std::printf("saved:%s\n", counts.c_str());
}

__global__ void subtract(float *values, bool clamp) {
  if (!clamp) asm volatile("s_setreg_imm32_b32 hwreg(HW_REG_MODE, 8, 1), 0" ::: "memory");
  values[2] = values[0] - values[1];
}

static void invalid() {
  constexpr uint64_t FP_INVALID = 1;
  float *values = pinned<float>(3);
  values[0] = values[1] = INFINITY;
  debug(OVERRIDE, FP_INVALID << 32, FP_INVALID);
  for (bool clamp : {true, false}) {
    subtract<<<1, 1>>>(values, clamp);
    // The runtime's own exit would wait for the debugger's answer.
    if (hipDeviceSynchronize()) _exit(2);
    std::printf("survived %s the clamp mode\n", clamp ? "with" : "without");
    std::fflush(stdout);
  }
}

int main(int argc, char **argv) {
  CHECK(hipInit(0));
  uint64_t runtime[2];
  debug(ENABLE, 0, uint64_t(runtime), uint64_t(open("/dev/null", O_WRONLY)) << 32 | sizeof runtime);
  std::string mode = argv[1];
  if (mode == "stale") stale(argc > 2);
  if (mode == "invalid") invalid();
  if (mode == "halted") halted(std::atoi(argv[2]), argc > 3 ? std::atoi(argv[3]) : 1);
  std::fflush(stdout);
  // The runtime's own exit would wait for the halted waves.
  _exit(0);
}
