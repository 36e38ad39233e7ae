// Memory that is not a plain hipMalloc. Each argument names a case, which prints a line.

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <string>
#include <vector>

#include "../../../tests/kernels/sample.h"

constexpr int ITEMS = 64;
// hipIpcMemLazyEnablePeerAccess, which older headers give as 0.
constexpr unsigned LAZY_PEER_ACCESS = 1;

__managed__ int counter = 5;

__global__ void add(int *values, int amount) { values[threadIdx.x] += amount + threadIdx.x; }

__global__ void count() { atomicAdd(&counter, 1); }

__global__ void replays(int *flag) { *flag = __builtin_amdgcn_s_getreg(/* STATUS[22] */ 2 | 22 << 6); }

// Adds to values that only a GPU may reach, and gives their sum.
static long add_on_gpu(int *values, int amount) {
  int back[ITEMS];
  add<<<1, ITEMS>>>(values, amount);
  CHECK(hipMemcpy(back, values, sizeof back, hipMemcpyDeviceToHost));
  return sum(back, ITEMS);
}

static long add_in_place(int *values) {
  add<<<1, ITEMS>>>(values, 1);
  CHECK(hipDeviceSynchronize());
  return sum(values, ITEMS);
}

static void managed() {
  int *values, location;
  size_t bytes = ITEMS * sizeof(int);
  CHECK(hipMallocManaged(&values, bytes));
  std::fill_n(values, ITEMS, 10);
  CHECK(hipMemPrefetchAsync(values, bytes, 0));
  CHECK(hipStreamSynchronize(nullptr));
  CHECK(hipMemRangeGetAttribute(&location, sizeof location, hipMemRangeAttributeLastPrefetchLocation,
                                values, bytes));
  count<<<1, ITEMS>>>();
  long total = add_in_place(values);
  std::printf("managed: %ld on GPU %d, counter %d\n", total, location, counter);
  CHECK(hipFree(values));
}

static void pageable() {
  int on_stack[ITEMS] = {}, *flag = pinned<int>(1);
  replays<<<1, 1>>>(flag);
  long heap = add_in_place(new int[ITEMS]());
  std::printf("pageable: %ld %ld, replay %d\n", heap, add_in_place(on_stack), *flag);
}

static void constant() {
  add_in_place((int *)mmap(nullptr, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

static void pool() {
  int *values;
  CHECK(hipMallocAsync((void **)&values, ITEMS * sizeof(int), nullptr));
  CHECK(hipMemsetAsync(values, 0, ITEMS * sizeof(int), nullptr));
  std::printf("pool: %ld\n", add_on_gpu(values, 2));
  CHECK(hipFreeAsync(values, nullptr));
  CHECK(hipDeviceSynchronize());
}

// One allocation at two addresses, the second through a dma-buf that outlives its handle.
static void aliases() {
  hipMemAllocationProp kind = {};
  kind.type = hipMemAllocationTypePinned;
  kind.location.type = hipMemLocationTypeDevice;
  kind.requestedHandleType = hipMemHandleTypePosixFileDescriptor;
  hipMemAccessDesc access = {kind.location, hipMemAccessFlagsProtReadWrite};
  hipMemGenericAllocationHandle_t handle;
  size_t size = 2 << 20;
  char *range;
  int file;
  CHECK(hipMemAddressReserve((void **)&range, 2 * size, 0, nullptr, 0));
  CHECK(hipMemCreate(&handle, size, &kind, 0));
  CHECK(hipMemMap(range, size, 0, handle, 0));
  CHECK(hipMemSetAccess(range, size, &access, 1));
  long first = add_on_gpu((int *)range, 3);
  CHECK(hipMemExportToShareableHandle(&file, handle, kind.requestedHandleType, 0));
  CHECK(hipMemUnmap(range, size));
  CHECK(hipMemRelease(handle));
  usleep(150000);

#if HIP_VERSION_MAJOR >= 7
  void *shared = (void *)(uintptr_t)file;
#else
  void *shared = &file;
#endif
  CHECK(hipMemImportFromShareableHandle(&handle, shared, kind.requestedHandleType));
  close(file);
  CHECK(hipMemMap(range + size, size, 0, handle, 0));
  CHECK(hipMemSetAccess(range + size, size, &access, 1));
  std::printf("aliases: %ld %ld\n", first, add_on_gpu((int *)(range + size), 1));
  CHECK(hipMemUnmap(range + size, size));
  CHECK(hipMemRelease(handle));
  CHECK(hipMemAddressFree(range, 2 * size));
}

// Another process adds to this one's memory.
static void lend() {
  int *values, status;
  hipIpcMemHandle_t handle;
  CHECK(hipMalloc(&values, ITEMS * sizeof(int)));
  CHECK(hipMemset(values, 0, ITEMS * sizeof(int)));
  add_on_gpu(values, 100);
  CHECK(hipIpcGetMemHandle(&handle, values));
  FILE *other = popen(("/proc/" + std::to_string(getpid()) + "/exe borrow").c_str(), "w");
  std::fwrite(&handle, sizeof handle, 1, other);
  status = pclose(other);
  std::printf("lent: %ld, status %d\n", add_on_gpu(values, 0), status);
}

static void borrow() {
  int *values;
  hipIpcMemHandle_t handle;
  if (std::fread(&handle, sizeof handle, 1, stdin) != 1) std::exit(3);
  CHECK(hipIpcOpenMemHandle((void **)&values, handle, LAZY_PEER_ACCESS));
  std::printf("borrowed: %ld\n", add_on_gpu(values, 1000));
  CHECK(hipIpcCloseMemHandle(values));
}

int main(int count, char **words) {
  setbuf(stdout, nullptr);
  for (std::string word : std::vector<std::string>(words + 1, words + count)) {
    if (word == "managed") managed();
    if (word == "pageable") pageable();
    if (word == "constant") constant();
    if (word == "pool") pool();
    if (word == "aliases") aliases();
    if (word == "lend") lend();
    if (word == "borrow") borrow();
  }
}
