// y = a * x + y on the GPU, checked on the host. Usage: saxpy [ELEMENTS]
#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

__global__ void saxpy(int n, float a, const float *x, float *y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) {
    float product = a * x[i];
    y[i] = product + y[i];
  }
}

static void check(hipError_t status) {
  if (status != hipSuccess) {
    std::fprintf(stderr, "saxpy: %s\n", hipGetErrorString(status));
    std::exit(2);
  }
}

int main(int argc, char **argv) {
  const int n = argc > 1 ? std::atoi(argv[1]) : 256;
  const int block = 128;
  const size_t bytes = n * sizeof(float);
  std::vector<float> x(n), y(n);
  for (int i = 0; i < n; i++) {
    x[i] = i;
    y[i] = 1;
  }

  float *device_x, *device_y;
  check(hipMalloc(&device_x, bytes));
  check(hipMalloc(&device_y, bytes));
  check(hipMemcpy(device_x, x.data(), bytes, hipMemcpyHostToDevice));
  check(hipMemcpy(device_y, y.data(), bytes, hipMemcpyHostToDevice));
  saxpy<<<(n + block - 1) / block, block>>>(n, 2.0f, device_x, device_y);
  check(hipMemcpy(y.data(), device_y, bytes, hipMemcpyDeviceToHost));

  int wrong = 0;
  for (int i = 0; i < n; i++) {
    if (y[i] != 2.0f * i + 1) {
      std::printf("y[%d] = %g\n", i, y[i]);
      wrong++;
    }
  }
  std::printf("saxpy: %d of %d right\n", n - wrong, n);
  return wrong != 0;
}
