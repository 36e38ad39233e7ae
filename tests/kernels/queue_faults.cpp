// Faults that no wave causes, made through the HSA runtime: queue_faults KIND
//
// dimensions, lds, code, type, workgroup, vendor: a bad packet. The runtime's report is printed.
// copy: a copy engine reads the page at 0x12345000, which is not mapped.

#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <unistd.h>

#include <cstdio>
#include <string>

static hsa_agent_t cpu, gpu;

static hsa_status_t note_agent(hsa_agent_t agent, void *) {
  hsa_device_type_t type;
  hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type);
  (type == HSA_DEVICE_TYPE_GPU ? gpu : cpu) = agent;
  return HSA_STATUS_SUCCESS;
}

static void report(hsa_status_t status, hsa_queue_t *, void *) {
  const char *text;
  hsa_status_string(status, &text);
  std::printf("queue error: %s\n", text);
  std::fflush(stdout);
  _exit(1);
}

static void bad_copy() {
  hsa_amd_memory_pool_t pool;
  auto first = [](hsa_amd_memory_pool_t pool, void *out) {
    *static_cast<hsa_amd_memory_pool_t *>(out) = pool;
    return HSA_STATUS_INFO_BREAK;
  };
  hsa_amd_agent_iterate_memory_pools(gpu, first, &pool);
  void *device;
  hsa_signal_t done;
  hsa_amd_memory_pool_allocate(pool, 4096, 0, &device);
  hsa_signal_create(1, 0, nullptr, &done);
  hsa_amd_memory_async_copy(device, gpu, (void *)0x12345678, cpu, 64, 0, nullptr, done);
}

static void bad_packet(const std::string &kind) {
  hsa_queue_t *queue;
  hsa_queue_create(gpu, 64, HSA_QUEUE_TYPE_SINGLE, report, nullptr, 0, 0, &queue);
  auto &packet = *static_cast<hsa_kernel_dispatch_packet_t *>(queue->base_address);
  packet.setup = kind == "dimensions" ? 0 : kind == "vendor" ? 99 : 1;
  packet.workgroup_size_x = packet.grid_size_x = kind == "workgroup" ? 2048 : 64;
  packet.workgroup_size_y = packet.workgroup_size_z = packet.grid_size_y = packet.grid_size_z = 1;
  packet.group_segment_size = kind == "lds" ? 1 << 20 : 0;
  packet.kernel_object = 0;
  packet.header = kind == "type"     ? 77
                  : kind == "vendor" ? HSA_PACKET_TYPE_VENDOR_SPECIFIC
                                     : HSA_PACKET_TYPE_KERNEL_DISPATCH;
  hsa_signal_store_screlease(queue->doorbell_signal, hsa_queue_add_write_index_screlease(queue, 1));
}

int main(int argc, char **argv) {
  if (argc != 2 || hsa_init() != HSA_STATUS_SUCCESS) return 2;
  hsa_iterate_agents(note_agent, nullptr);
  std::string kind = argv[1];
  kind == "copy" ? bad_copy() : bad_packet(kind);
  for (;;) pause();
}
