// A small debugger on AMD's librocm-dbgapi: judge [--precise] [--watch] PROGRAM [ARGS...]
//
// It breaks at witness.hip's mark. For each wave it prints what the library sees there and after
// each of five steps, as lines of `GROUP/WAVE NAME = WORDS`. It writes one lane of one register,
// and passes every fault on to the runtime.

#include <amd-dbgapi/amd-dbgapi.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <vector>

#define CHECK(call) check(amd_dbgapi_##call, #call)

namespace {

using Words = std::vector<uint32_t>;

constexpr uint32_t MARK[] = {0xbf80000d, 0xbf80000b};
constexpr int STEPS = 5;
constexpr uint64_t LOCAL = 3, PRIVATE_LANE = 5;

struct Progress {
  int steps = 0;
  amd_dbgapi_displaced_stepping_id_t displaced{};
};

bool precise, watch;
pid_t pid;
int memory;
amd_dbgapi_process_id_t process;
amd_dbgapi_breakpoint_id_t loader_breakpoint;
uint64_t loader_address, mark;
uint8_t loader_byte;
std::map<uint64_t, Progress> waves;

[[noreturn]] void fail(const char *what, const char *why) {
  fprintf(stderr, "judge: %s: %s\n", what, why);
  exit(3);
}

void check(amd_dbgapi_status_t status, const char *call) {
  const char *text = "an unknown status";
  if (status == AMD_DBGAPI_STATUS_SUCCESS) return;
  amd_dbgapi_get_status_string(status, &text);
  fail(call, text);
}

template <typename T, typename Getter, typename Id, typename Query>
T info(Getter getter, Id id, Query query) {
  T value;
  check(getter(id, query, sizeof value, &value), "get_info");
  return value;
}

template <typename T> T wave_info(amd_dbgapi_wave_id_t wave, amd_dbgapi_wave_info_t query) {
  return info<T>(amd_dbgapi_wave_get_info, wave, query);
}

amd_dbgapi_architecture_id_t architecture(amd_dbgapi_wave_id_t wave) {
  return wave_info<amd_dbgapi_architecture_id_t>(wave, AMD_DBGAPI_WAVE_INFO_ARCHITECTURE);
}

std::map<std::string, amd_dbgapi_register_id_t> registers(amd_dbgapi_wave_id_t wave) {
  std::map<std::string, amd_dbgapi_register_id_t> named;
  size_t count;
  amd_dbgapi_register_id_t *ids;
  CHECK(wave_register_list(wave, &count, &ids));
  for (size_t i = 0; i < count; i++) {
    char *name = info<char *>(amd_dbgapi_register_get_info, ids[i], AMD_DBGAPI_REGISTER_INFO_NAME);
    named[name] = ids[i];
    free(name);
  }
  free(ids);
  return named;
}

Words read_register(amd_dbgapi_wave_id_t wave, amd_dbgapi_register_id_t id) {
  auto size = info<uint64_t>(amd_dbgapi_register_get_info, id, AMD_DBGAPI_REGISTER_INFO_SIZE);
  Words words(size / 4);
  CHECK(read_register(wave, id, 0, size, words.data()));
  return words;
}

Words read_space(amd_dbgapi_wave_id_t wave, uint32_t lane, uint64_t dwarf, uint32_t at, size_t count) {
  amd_dbgapi_address_space_id_t space;
  CHECK(dwarf_address_space_to_address_space(architecture(wave), dwarf, &space));
  Words words(count);
  amd_dbgapi_size_t size = 4 * count;
  CHECK(read_memory(process, wave, lane, space, at, &size, words.data()));
  words.resize(size / 4);
  return words;
}

void print(amd_dbgapi_wave_id_t wave, const std::string &name, const Words &words) {
  struct Coordinates { uint32_t x, y, z; };
  auto group = wave_info<Coordinates>(wave, AMD_DBGAPI_WAVE_INFO_WORKGROUP_COORD);
  auto position = wave_info<uint32_t>(wave, AMD_DBGAPI_WAVE_INFO_WAVE_NUMBER_IN_WORKGROUP);
  printf("%u,%u,%u/%u %s =", group.x, group.y, group.z, position, name.c_str());
  for (uint32_t word : words) printf(" %u", word);
  printf("\n");
  fflush(stdout);
}

void at_breakpoint(amd_dbgapi_wave_id_t wave) {
  auto named = registers(wave);
  CHECK(write_register(wave, named.at("pc"), 0, sizeof mark, &mark));
  for (auto &[name, id] : named) print(wave, name, read_register(wave, id));
  // Lane 1 is active in every wave.
  print(wave, "lds", read_space(wave, 1, LOCAL, read_register(wave, named.at("v44"))[1], 96));
  print(wave, "private", read_space(wave, 1, PRIVATE_LANE, read_register(wave, named.at("v45"))[1], 4));

  uint32_t value = read_register(wave, named.at("v40"))[1];
  if (value == 1001) {
    value = 4242;
    CHECK(write_register(wave, named.at("v40"), 4, 4, &value));
    uint64_t target = read_register(wave, named.at("s44"))[0] |
                      uint64_t{read_register(wave, named.at("s45"))[0]} << 32;
    amd_dbgapi_watchpoint_id_t id;
    if (watch) CHECK(set_watchpoint(process, target, 4, AMD_DBGAPI_WATCHPOINT_KIND_STORE_AND_RMW, &id));
  }
  // The library wants the bytes that the breakpoint replaced.
  CHECK(displaced_stepping_start(wave, MARK, &waves[wave.handle].displaced));
}

void wave_stopped(amd_dbgapi_wave_id_t wave) {
  auto reason = wave_info<uint32_t>(wave, AMD_DBGAPI_WAVE_INFO_STOP_REASON);
  Progress &progress = waves[wave.handle];
  if (progress.displaced.handle != 0) {
    CHECK(displaced_stepping_complete(wave, progress.displaced));
    progress.displaced = {};
  }
  uint32_t offset = wave_info<uint64_t>(wave, AMD_DBGAPI_WAVE_INFO_PC) - mark;
  auto exceptions = AMD_DBGAPI_EXCEPTION_NONE;
  if (reason == AMD_DBGAPI_WAVE_STOP_REASON_BREAKPOINT) {
    at_breakpoint(wave);
  } else if (reason == AMD_DBGAPI_WAVE_STOP_REASON_SINGLE_STEP) {
    print(wave, "step" + std::to_string(++progress.steps), {offset});
    if (progress.steps == STEPS) print(wave, "stepped", read_register(wave, registers(wave).at("v40")));
  } else {
    print(wave, "stop", {reason, offset});
    if (reason & AMD_DBGAPI_WAVE_STOP_REASON_MEMORY_VIOLATION)
      exceptions = AMD_DBGAPI_EXCEPTION_WAVE_MEMORY_VIOLATION;
  }
  bool steps = progress.steps < STEPS;
  CHECK(wave_resume(wave, steps ? AMD_DBGAPI_RESUME_MODE_SINGLE_STEP : AMD_DBGAPI_RESUME_MODE_NORMAL, exceptions));
}

// Looks for the mark in each code object, and plants the breakpoint on it.
void code_objects_changed() {
  size_t count;
  amd_dbgapi_code_object_id_t *objects;
  CHECK(process_code_object_list(process, &count, &objects, nullptr));
  for (size_t i = 0; i < count && mark == 0; i++) {
    auto get = amd_dbgapi_code_object_get_info;
    auto start = info<uint64_t>(get, objects[i], AMD_DBGAPI_CODE_OBJECT_INFO_LOAD_ADDRESS);
    char *uri = info<char *>(get, objects[i], AMD_DBGAPI_CODE_OBJECT_INFO_URI_NAME);
    bool is_the_programs = strstr(uri, "witness") != nullptr;
    std::vector<char> image(is_the_programs ? strtoul(strstr(uri, "size=") + 5, nullptr, 0) : 0);
    free(uri);
    ssize_t size = pread(memory, image.data(), image.size(), start);
    char *found = size > 0 ? (char *)memmem(image.data(), size, MARK, sizeof MARK) : nullptr;
    if (!found) continue;
    mark = start + (found - image.data());

    size_t agent_count;
    amd_dbgapi_agent_id_t *agents;
    CHECK(process_agent_list(process, &agent_count, &agents, nullptr));
    auto target = info<amd_dbgapi_architecture_id_t>(amd_dbgapi_agent_get_info, agents[0], AMD_DBGAPI_AGENT_INFO_ARCHITECTURE);
    void *trap = info<void *>(amd_dbgapi_architecture_get_info, target, AMD_DBGAPI_ARCHITECTURE_INFO_BREAKPOINT_INSTRUCTION);
    if (pwrite(memory, trap, 4, mark) != 4) fail("planting the breakpoint", strerror(errno));
    free(trap);
    free(agents);
    if (precise) CHECK(set_memory_precision(process, AMD_DBGAPI_MEMORY_PRECISION_PRECISE));
  }
  free(objects);
}

void handle_events() {
  for (;;) {
    amd_dbgapi_event_id_t event;
    amd_dbgapi_event_kind_t kind;
    CHECK(process_next_pending_event(process, &event, &kind));
    if (kind == AMD_DBGAPI_EVENT_KIND_NONE) return;
    if (kind == AMD_DBGAPI_EVENT_KIND_CODE_OBJECT_LIST_UPDATED) code_objects_changed();
    amd_dbgapi_wave_id_t wave{};
    if (kind == AMD_DBGAPI_EVENT_KIND_WAVE_STOP)
      wave = info<amd_dbgapi_wave_id_t>(amd_dbgapi_event_get_info, event, AMD_DBGAPI_EVENT_INFO_WAVE);
    CHECK(event_processed(event));
    if (wave.handle != 0) wave_stopped(wave);
  }
}

void poke(uint64_t address, uint8_t byte) { (void)!pwrite(memory, &byte, 1, address); }

// The main thread has hit the loader's breakpoint: tell the library, and step over it.
void pass_loader_breakpoint() {
  amd_dbgapi_breakpoint_action_t action;
  CHECK(report_breakpoint_hit(loader_breakpoint, (amd_dbgapi_client_thread_id_t)&pid, &action));
  handle_events();
  user_regs_struct state;
  ptrace(PTRACE_GETREGS, pid, 0, &state);
  state.rip = loader_address;
  ptrace(PTRACE_SETREGS, pid, 0, &state);
  poke(loader_address, loader_byte);
  ptrace(PTRACE_SINGLESTEP, pid, 0, 0);
  waitpid(pid, nullptr, 0);
  poke(loader_address, 0xcc);
}

amd_dbgapi_callbacks_t callbacks() {
  amd_dbgapi_callbacks_t table{};
  table.allocate_memory = malloc;
  table.deallocate_memory = free;
#if AMD_DBGAPI_VERSION_MINOR < 75
  table.get_os_pid = [](auto, pid_t *out) { return *out = pid, AMD_DBGAPI_STATUS_SUCCESS; };
#else
  table.client_process_get_info = [](auto, auto query, size_t, void *out) {
    if (query != AMD_DBGAPI_CLIENT_PROCESS_INFO_OS_PID) return AMD_DBGAPI_STATUS_ERROR_NOT_AVAILABLE;
    return *(pid_t *)out = pid, AMD_DBGAPI_STATUS_SUCCESS;
  };
  table.xfer_global_memory = [](auto, auto address, auto *size, void *to, const void *from) {
    ssize_t done = to ? pread(memory, to, *size, address) : pwrite(memory, from, *size, address);
    if (done < 0) return AMD_DBGAPI_STATUS_ERROR_MEMORY_ACCESS;
    if (done == 0 && *size != 0) return AMD_DBGAPI_STATUS_ERROR_PROCESS_EXITED;
    return *size = done, AMD_DBGAPI_STATUS_SUCCESS;
  };
#endif
  table.insert_breakpoint = [](auto, auto address, auto id) {
    loader_address = address, loader_breakpoint = id;
    if (pread(memory, &loader_byte, 1, address) != 1) return AMD_DBGAPI_STATUS_ERROR;
    return poke(address, 0xcc), AMD_DBGAPI_STATUS_SUCCESS;
  };
  table.remove_breakpoint = [](auto, auto) { return poke(loader_address, loader_byte), AMD_DBGAPI_STATUS_SUCCESS; };
  table.log_message = [](auto, const char *message) { fprintf(stderr, "dbgapi: %s\n", message); };
  return table;
}

}  // namespace

// Version 5.7.1 takes EINTR, one of wavesim's hazards, for a fatal error. Later ones try again.
extern "C" int ioctl(int fd, unsigned long request, void *argument) {
  static auto next = (decltype(&ioctl))dlsym(RTLD_NEXT, "ioctl");
  int result;
  do result = next(fd, request, argument);
  while (result < 0 && errno == EINTR);
  return result;
}

int main(int, char **argv) {
  for (argv++; *argv && **argv == '-'; argv++) (strcmp(*argv, "--watch") == 0 ? watch : precise) = true;
  if ((pid = fork()) == 0) {
    ptrace(PTRACE_TRACEME, 0, 0, 0);
    execv(*argv, argv);
    fail(*argv, strerror(errno));
  }
  waitpid(pid, nullptr, 0);
  ptrace(PTRACE_SETOPTIONS, pid, 0, PTRACE_O_EXITKILL);
  memory = open(("/proc/" + std::to_string(pid) + "/mem").c_str(), O_RDWR);

  static amd_dbgapi_callbacks_t table = callbacks();
  CHECK(initialize(&table));
  amd_dbgapi_set_log_level(AMD_DBGAPI_LOG_LEVEL_WARNING);
  CHECK(process_attach((amd_dbgapi_client_process_id_t)&pid, &process));
  pollfd notifier{info<int>(amd_dbgapi_process_get_info, process, AMD_DBGAPI_PROCESS_INFO_NOTIFIER), POLLIN, 0};
  ptrace(PTRACE_CONT, pid, 0, 0);
  for (int status;;) {
    if (poll(&notifier, 1, 2) > 0) {
      char bytes[256];
      (void)!read(notifier.fd, bytes, sizeof bytes);
      handle_events();
    }
    if (waitpid(pid, &status, WNOHANG) != pid) continue;
    if (!WIFSTOPPED(status)) {
      // Waves that outlived the process can crash version 0.77, in finalize and in its destructors.
      fflush(stdout);
      _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status));
    }
    if (WSTOPSIG(status) == SIGTRAP) pass_loader_breakpoint();
    ptrace(PTRACE_CONT, pid, 0, WSTOPSIG(status) == SIGTRAP ? 0 : WSTOPSIG(status));
  }
}
