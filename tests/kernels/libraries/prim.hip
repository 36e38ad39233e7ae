// rocPRIM: a reduction by an operator of ours. With an argument, the input is an address that
// nothing maps.
#include "../sample.h"

#include <rocprim/device/device_reduce.hpp>

struct Larger {
  __device__ int operator()(int left, int right) const {
    return left > right ? left : right;
  }
};

int main(int argc, char **) {
  const size_t count = 256;
  int *values = pinned<int>(count), *largest = pinned<int>(1);
  for (size_t i = 0; i < count; i++)
    values[i] = 1000 + i;
  int *input = argc > 1 ? (int *)0x12345000 : values;
  size_t bytes;
  CHECK(rocprim::reduce(nullptr, bytes, input, largest, 0, count, Larger()));
  CHECK(rocprim::reduce(pinned<char>(bytes), bytes, input, largest, 0, count, Larger()));
  CHECK(hipDeviceSynchronize());
  std::printf("largest %d\n", *largest);
}
