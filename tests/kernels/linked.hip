// With linked_part.hip, a program of relocatable device code. The host has a stand-in for each
// device variable under the same name, whose value stays 0.
#include "sample.h"

__device__ int own;
extern __device__ int foreign;
__device__ void raise_foreign();
__constant__ int factor;
namespace near {
__device__ long by = 44;
}
__managed__ int managed = 5;

__global__ void touch() {
  own = 11;
  raise_foreign();
  managed += factor;
  own += foreign + near::by; // all are set
}

int main() {
  const int three = 3;
  CHECK(hipMemcpyToSymbol(factor, &three, sizeof three));
  touch<<<1, 1>>>();
  CHECK(hipDeviceSynchronize());
  std::printf("managed %d\n", managed);
}
