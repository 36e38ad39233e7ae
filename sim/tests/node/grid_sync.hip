// The largest grid that the runtime will launch cooperatively meets at two grid barriers.

#include "../../../tests/kernels/sample.h"
// This one needs the runtime's header before it.
#include <hip/hip_cooperative_groups.h>

constexpr int GROUP = 256;

__global__ void reverse(int *values) {
  int item = blockIdx.x * GROUP + threadIdx.x, last = gridDim.x * GROUP - 1;
  values[item] = item;
  cooperative_groups::this_grid().sync();
  int opposite = values[last - item];
  cooperative_groups::this_grid().sync();
  values[item] = item + opposite == last;
}

int main() {
  int units, per_unit;
  CHECK(hipDeviceGetAttribute(&units, hipDeviceAttributeMultiprocessorCount, 0));
  CHECK(hipOccupancyMaxActiveBlocksPerMultiprocessor(&per_unit, reverse, GROUP, 0));
  int groups = units * per_unit, *values = pinned<int>(groups * GROUP);
  void *arguments[] = {&values};
  CHECK(hipLaunchCooperativeKernel((void *)reverse, groups, GROUP, arguments, 0, nullptr));
  CHECK(hipDeviceSynchronize());
  std::printf("%d groups, %ld wrong\n", groups, groups * GROUP - sum(values, groups * GROUP));
}
