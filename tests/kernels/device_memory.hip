// A kernel works on memory that the host has no ordinary way to. The argument names its kind:
//   pool       hipMallocAsync
//   mapped     hipMemMap
//   imported   hipMemMap of a handle that came as a dma-buf
//   reserved   hipMemMap, with the host left as ROCm 7.0 leaves it: addresses with no access
//   borrowed   hipIpcOpenMemHandle, from a process that this one starts

#include <sys/mman.h>
#include <unistd.h>

#include <string>

#include "sample.h"

constexpr int ITEMS = 8;
// hipIpcMemLazyEnablePeerAccess, which older headers give as 0.
constexpr unsigned LAZY_PEER_ACCESS = 1;

// The host's copy of the kernel's argument.
int *device_values;

__global__ void fill(int *values, int *blank, int *total) {
  values[threadIdx.x] = 100 + threadIdx.x;
  __syncthreads();
  atomicAdd(total, values[threadIdx.x] + blank[threadIdx.x]);  // filled
}

static int *mapped(const std::string &how) {
  hipMemAllocationProp kind = {};
  kind.type = hipMemAllocationTypePinned;
  kind.location.type = hipMemLocationTypeDevice;
  kind.requestedHandleType = hipMemHandleTypePosixFileDescriptor;
  hipMemAccessDesc access = {kind.location, hipMemAccessFlagsProtReadWrite};
  hipMemGenericAllocationHandle_t handle;
  size_t size = 2 << 20;
  char *range;
  CHECK(hipMemAddressReserve((void **)&range, 3 * size, 0, nullptr, 0));
  CHECK(hipMemCreate(&handle, size, &kind, 0));
  if (how == "imported") {
    int file;
    CHECK(hipMemExportToShareableHandle(&file, handle, kind.requestedHandleType, 0));
    CHECK(hipMemRelease(handle));
    void *shared = HIP_VERSION_MAJOR >= 7 ? (void *)(uintptr_t)file : &file;
    CHECK(hipMemImportFromShareableHandle(&handle, shared, kind.requestedHandleType));
  }
  CHECK(hipMemMap(range + size, size, 0, handle, 0));
  CHECK(hipMemSetAccess(range + size, size, &access, 1));
  if (how == "reserved") mmap(range, 3 * size, PROT_NONE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return (int *)(range + size + 8192);
}

// Writes a handle of some VRAM, and keeps that until nobody reads the output any more.
static void lend() {
  int *values;
  hipIpcMemHandle_t handle;
  CHECK(hipMalloc(&values, 2 << 20));
  CHECK(hipIpcGetMemHandle(&handle, values));
  while (write(1, &handle, sizeof handle) > 0) usleep(100000);
}

static int *borrowed(const std::string &program) {
  int *values;
  hipIpcMemHandle_t handle;
  if (std::fread(&handle, sizeof handle, 1, popen((program + " lend").c_str(), "r")) != 1) std::exit(3);
  CHECK(hipIpcOpenMemHandle((void **)&values, handle, LAZY_PEER_ACCESS));
  return values;
}

int main(int, char **words) {
  std::string kind = words[1];
  if (kind == "lend") return lend(), 0;
  if (kind == "pool") CHECK(hipMallocAsync((void **)&device_values, 4096, nullptr));
  if (kind == "mapped" || kind == "imported" || kind == "reserved") device_values = mapped(kind);
  if (kind == "borrowed") device_values = borrowed(words[0]);
  int *total = pinned<int>(1);
  fill<<<1, ITEMS>>>(device_values, pinned<int>(4096), total);
  CHECK(hipDeviceSynchronize());
  std::printf("total: %d\n", *total);
}
