// The benchmark's work, done with AMD's librocm-dbgapi in batches: peer CROWD WAVES ROUNDS
// Before and after each kind of work it waits for a line of input, so that its meters can be read.

#include <amd-dbgapi/amd-dbgapi.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <unordered_map>
#include <vector>

#define CALL(call) \
  if (auto status = amd_dbgapi_##call) fprintf(stderr, "peer: %s: %d\n", #call, status), exit(3)

using Waves = std::vector<amd_dbgapi_wave_id_t>;

static pid_t pid;
static amd_dbgapi_process_id_t process;
static pollfd notifier{-1, POLLIN, 0};

static void mark(const char *name) {
  fprintf(stderr, "peer: %s\n", name);
  if (getchar() == EOF) exit(3);
}

template <typename T, typename Getter, typename Id, typename Query> static T get(Getter getter, Id id, Query query) {
  T value;
  if (getter(id, query, sizeof value, &value)) fprintf(stderr, "peer: query %d failed\n", query), exit(3);
  return value;
}

static void hold(bool on) {
  CALL(process_set_progress(process, on ? AMD_DBGAPI_PROGRESS_NO_FORWARD : AMD_DBGAPI_PROGRESS_NORMAL));
}

static Waves list() {
  size_t count;
  amd_dbgapi_wave_id_t *ids;
  CALL(process_wave_list(process, &count, &ids, nullptr));
  Waves waves(ids, ids + count);
  free(ids);
  return waves;
}

static Waves drain() {
  for (Waves stopped;;) {
    amd_dbgapi_event_id_t event;
    amd_dbgapi_event_kind_t kind;
    CALL(process_next_pending_event(process, &event, &kind));
    if (kind == AMD_DBGAPI_EVENT_KIND_NONE) return stopped;
    if (kind == AMD_DBGAPI_EVENT_KIND_WAVE_STOP)
      stopped.push_back(get<amd_dbgapi_wave_id_t>(amd_dbgapi_event_get_info, event, AMD_DBGAPI_EVENT_INFO_WAVE));
    CALL(event_processed(event));
  }
}

// Lets the queues run until some waves have stopped, and holds them again.
static Waves await_stops() {
  for (char bytes[4096];;) {
    hold(false);
    poll(&notifier, 1, 1000);
    usleep(50000); // So that one suspension finds a whole burst, with few queries.
    while (read(notifier.fd, bytes, sizeof bytes) > 0) {}
    hold(true);
    if (Waves stopped = drain(); !stopped.empty()) return stopped;
  }
}

static Waves stop_all() {
  hold(true);
  for (auto wave : list()) CALL(wave_stop(wave));
  return drain();
}

static void resume(amd_dbgapi_wave_id_t wave, bool step) {
  auto mode = step ? AMD_DBGAPI_RESUME_MODE_SINGLE_STEP : AMD_DBGAPI_RESUME_MODE_NORMAL;
  CALL(wave_resume(wave, mode, AMD_DBGAPI_EXCEPTION_NONE));
}

static void resume_all(const Waves &waves) {
  for (auto wave : waves) resume(wave, false);
  hold(false);
}

static amd_dbgapi_register_id_t find_register(amd_dbgapi_wave_id_t wave, uint64_t dwarf) {
  amd_dbgapi_register_id_t id;
  auto chip = get<amd_dbgapi_architecture_id_t>(amd_dbgapi_wave_get_info, wave, AMD_DBGAPI_WAVE_INFO_ARCHITECTURE);
  CALL(dwarf_register_to_register(chip, dwarf, &id));
  return id;
}

int main(int, char **argv) {
  const size_t count = atoi(argv[2]);
  const int rounds = atoi(argv[3]);
  int replies[2];
  if (pipe(replies)) return 3;
  if ((pid = fork()) == 0) {
    dup2(replies[1], 1);
    setenv("HSA_ENABLE_DEBUG", "1", 1);
    return execl(argv[1], argv[1], "1", argv[2], nullptr);
  }
  FILE *from = fdopen(replies[0], "r");
  auto await_line = [&](const char *start) {
    char line[80];
    while (fgets(line, sizeof line, from))
      if (strstr(line, start) == line) return std::string(line + strlen(start));
    exit(3);
  };
  size_t end;
  const std::string addresses = await_line("all spin until ");
  const uint64_t flag = std::stoul(addresses, &end, 0), entry = std::stoul(addresses.substr(end), nullptr, 0);
  ptrace(PTRACE_SEIZE, pid, 0, PTRACE_O_EXITKILL);
  const int memory = open(("/proc/" + std::to_string(pid) + "/mem").c_str(), O_RDWR);

  static amd_dbgapi_callbacks_t table{};
  table.allocate_memory = malloc, table.deallocate_memory = free;
  table.get_os_pid = [](auto, pid_t *out) { return *out = pid, AMD_DBGAPI_STATUS_SUCCESS; };
  table.insert_breakpoint = [](auto...) { return AMD_DBGAPI_STATUS_SUCCESS; };
  table.remove_breakpoint = [](auto...) { return AMD_DBGAPI_STATUS_SUCCESS; };
  table.log_message = [](auto, const char *message) { fprintf(stderr, "peer: %s\n", message); };
  CALL(initialize(&table));
  CALL(process_attach((amd_dbgapi_client_process_id_t)&pid, &process));
  notifier.fd = get<int>(amd_dbgapi_process_get_info, process, AMD_DBGAPI_PROCESS_INFO_NOTIFIER);
  drain();

  if (list().size() != count) return 3;
  resume_all(stop_all());
  mark("before stop");
  for (int round = 0; round < rounds; round++) resume_all(stop_all());
  mark("after stop");

  const Waves waves = stop_all();
  mark("before step");
  for (int round = 0; round < rounds; round++) {
    resume(waves[0], true);
    if (drain().empty()) await_stops();
  }
  mark("after step");

  const auto pc = find_register(waves[0], 16), v0 = find_register(waves[0], 2560);
  const uint32_t trap = 0xbf920001;
  uint32_t original[2], lanes[64];
  if (pread(memory, original, 8, entry) + pwrite(memory, &trap, 4, entry) + pwrite(memory, "\1", 1, flag) != 13) return 3;
  mark("before pass");
  resume_all(waves);
  std::unordered_map<uint64_t, amd_dbgapi_displaced_stepping_id_t> displaced;
  for (size_t passed = 0; passed < count;) {
    for (auto wave : await_stops()) {
      auto [place, first] = displaced.try_emplace(wave.handle);
      if (first) {
        CALL(write_register(wave, pc, 0, sizeof entry, &entry));
        CALL(read_register(wave, v0, 0, sizeof lanes, lanes));
        CALL(displaced_stepping_start(wave, original, &place->second));
      } else {
        CALL(displaced_stepping_complete(wave, place->second));
        passed++;
      }
      resume(wave, first);
    }
  }
  hold(false);
  mark("after pass");
  _exit(0);
}
