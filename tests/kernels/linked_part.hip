// The second unit of linked.hip.
#include <hip/hip_runtime.h>

__device__ int foreign;

namespace far {
__device__ short away;
}

__device__ void raise_foreign() { foreign = 22, far::away = 33; }
