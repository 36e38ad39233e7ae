// Runs mirror.cl through the HSA runtime, all its launches at once: launcher WORD...
//
// GPU:FILE        launch that code object on the runtime's GPU of that number
// GPU:FILE:MACH   the same, but the loader's check is shown this EF_AMDGPU_MACH
// abi=N           claim this version of the debug ABI
// cooperative     make the queues that follow cooperative
// clusters=N      launch what follows as two clusters of N workgroups
// handler=FILE    put this raw code in place of the runtime's trap handler
// hold            once all waves run, print the pid and wait until a debugger clears `held`

#include <dlfcn.h>
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <link.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#define CHECK(call) \
  if ((call) != HSA_STATUS_SUCCESS) std::fprintf(stderr, "launcher: %s failed\n", #call), _exit(2)

constexpr int ITEMS = 96, GFX1201 = 0x4e;
constexpr size_t ELF_ABI_VERSION = 8, ELF_MACH = 48, ELF_FEATURES = 49, ELF_GENERIC_VERSION = 51, LARGEST_IMAGE = 1 << 20;

volatile int held;
static std::vector<hsa_agent_t> gpus;
static hsa_region_t shared;
static int cluster_size;

struct Launch {
  volatile int *cells;
  int count;
  hsa_signal_t done;
};

static hsa_status_t note_region(hsa_region_t region, void *) {
  uint32_t flags = 0;
  hsa_region_get_info(region, HSA_REGION_INFO_GLOBAL_FLAGS, &flags);
  if (flags & HSA_REGION_GLOBAL_FLAG_KERNARG) shared = region;
  return HSA_STATUS_SUCCESS;
}

static hsa_status_t note_agent(hsa_agent_t agent, void *) {
  hsa_device_type_t type;
  hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type);
  if (type == HSA_DEVICE_TYPE_GPU) gpus.push_back(agent);
  return hsa_agent_iterate_regions(agent, note_region, nullptr);
}

template <typename T> static T *allocate() {
  void *memory;
  CHECK(hsa_memory_allocate(shared, 4096, &memory));
  return static_cast<T *>(std::memset(memory, 0, 4096));
}

// The loader tells the debugger of an object when it is frozen. By then its header is true again.
static hsa_executable_t load(hsa_agent_t gpu, const char *path, int mach) {
  char *image = new char[LARGEST_IMAGE], header[64];
  FILE *file = std::fopen(path, "rb");
  const size_t size = std::fread(image, 1, LARGEST_IMAGE, file);
  std::memcpy(header, image, sizeof header);
  if (mach) image[ELF_MACH] = mach, image[ELF_GENERIC_VERSION] = 0, image[ELF_ABI_VERSION] = 3;
  // gfx1250 has XNACK and SRAM ECC, and its relative has neither.
  if (mach == GFX1201) image[ELF_FEATURES] = 0;
  hsa_code_object_reader_t reader;
  hsa_executable_t executable;
  CHECK(mach ? hsa_code_object_reader_create_from_memory(image, size, &reader)
             : hsa_code_object_reader_create_from_file(fileno(file), &reader));
  CHECK(hsa_executable_create_alt(HSA_PROFILE_FULL, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, nullptr, &executable));
  CHECK(hsa_executable_load_agent_code_object(executable, gpu, reader, nullptr, nullptr));
  std::memcpy(image, header, sizeof header);
  CHECK(hsa_executable_freeze(executable, nullptr));
  return executable;
}

static Launch launch(hsa_agent_t gpu, hsa_executable_t executable, const char *name, hsa_queue_t *queue, bool in_clusters, volatile int *gate) {
  Launch launch{allocate<int>(), 2 * ITEMS * (cluster_size ? cluster_size : 1), {}};
  auto **arguments = allocate<volatile int *>();
  arguments[0] = launch.cells, arguments[1] = gate;
  hsa_executable_symbol_t kernel;
  CHECK(hsa_executable_get_symbol_by_name(executable, name, &gpu, &kernel));
  CHECK(hsa_signal_create(1, 0, nullptr, &launch.done));
  const uint64_t index = hsa_queue_add_write_index_screlease(queue, 1);
  auto &packet = static_cast<hsa_kernel_dispatch_packet_t *>(queue->base_address)[index % queue->size];
  auto get = [&](auto what, void *out) { CHECK(hsa_executable_symbol_get_info(kernel, what, out)); };
  get(HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT, &packet.kernel_object);
  get(HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_GROUP_SEGMENT_SIZE, &packet.group_segment_size);
  packet.private_segment_size = 1024;
  packet.setup = 1;
  packet.workgroup_size_x = ITEMS, packet.grid_size_x = launch.count;
  packet.workgroup_size_y = packet.workgroup_size_z = packet.grid_size_y = packet.grid_size_z = 1;
  packet.kernarg_address = arguments;
  packet.completion_signal = launch.done;
  if (in_clusters) {
    // hsa_amd_ext_kernel_dispatch_packet_t, which is newer than these headers: its format and
    // dimensions, the clusters in x, those in y and z, and a cluster's sides.
    packet.setup = 3 | 1 << 8;
    packet.grid_size_x = 2, packet.grid_size_y = 0x10001, packet.grid_size_z = cluster_size | 0x10100;
  }
  __atomic_store_n(&packet.header, in_clusters ? HSA_PACKET_TYPE_VENDOR_SPECIFIC : HSA_PACKET_TYPE_KERNEL_DISPATCH, __ATOMIC_RELEASE);
  hsa_signal_store_screlease(queue->doorbell_signal, index);
  return launch;
}

static void wait_for(const Launch &launch) {
  while (hsa_signal_wait_scacquire(launch.done, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, HSA_WAIT_STATE_BLOCKED)) {}
}

extern "C" r_debug _amdgpu_r_debug;
static int claimed_abi;
static const char *handler;

// The runtime fills in its version as it starts, and then announces itself with RUNTIME_ENABLE.
extern "C" int ioctl(int fd, unsigned long request, void *argument) {
  constexpr uint32_t RUNTIME_ENABLE = 0xc0104b25, SET_TRAP_HANDLER = 0x40184b13;
  static auto next = (decltype(&ioctl))dlsym(RTLD_NEXT, "ioctl");
  if (claimed_abi && uint32_t(request) == RUNTIME_ENABLE) _amdgpu_r_debug.r_version = claimed_abi;
  if (handler && uint32_t(request) == SET_TRAP_HANDLER && *static_cast<char **>(argument))
    std::fread(*static_cast<char **>(argument), 1, 4096, std::fopen(handler, "rb"));
  return next(fd, request, argument);
}

int main(int argc, char **argv) {
  for (int i = 1; i < argc; i++) {
    std::sscanf(argv[i], "abi=%d", &claimed_abi);
    if (!std::strncmp(argv[i], "handler=", 8)) handler = argv[i] + 8;
    held = held || !std::strcmp(argv[i], "hold");
  }
  CHECK(hsa_init());
  CHECK(hsa_iterate_agents(note_agent, nullptr));
  volatile int *gate = allocate<int>();
  std::vector<Launch> launches;
  hsa_queue_type_t type = HSA_QUEUE_TYPE_MULTI;
  for (int i = 1; i < argc; i++) {
    char path[4096];
    int gpu, mach = 0;
    std::sscanf(argv[i], "clusters=%d", &cluster_size);
    if (!std::strcmp(argv[i], "cooperative")) type = HSA_QUEUE_TYPE_COOPERATIVE;
    if (std::sscanf(argv[i], "%d:%4095[^:]:%d", &gpu, path, &mach) < 2) continue;
    const hsa_agent_t agent = gpus.at(gpu);
    const hsa_executable_t code = load(agent, path, mach);
    hsa_queue_t *queue;
    CHECK(hsa_queue_create(agent, 64, type, nullptr, nullptr, 0, 0, &queue));
    // These runtimes find scratch memory only for a packet that they know.
    if (cluster_size) wait_for(launch(agent, code, "nothing.kd", queue, false, gate));
    launches.push_back(launch(agent, code, "mirror.kd", queue, cluster_size, gate));
  }
  for (auto &each : launches)
    for (int i = 0; i < each.count; i++)
      while (!each.cells[i]) usleep(1000);
  if (held) std::printf("%d is held\n", getpid()), std::fflush(stdout);
  while (held) usleep(1000);
  *gate = 1;

  int wrong = 0;
  for (auto &each : launches) {
    wait_for(each);
    for (int i = 0; i < each.count; i++) wrong += each.cells[i] != 4000 * (i / ITEMS) + 3 * (ITEMS - 1) - 2 * (i % ITEMS);
  }
  std::printf("%zu launches, %d wrong\n", launches.size(), wrong);
}
