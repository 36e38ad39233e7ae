// rocBLAS: y = 2x + y. With an argument, y is an address that nothing maps.
#include "../sample.h"

#include <rocblas/rocblas.h>

int main(int argc, char **) {
  const int count = 256;
  const float factor = 2;
  float *x = pinned<float>(count), *y = pinned<float>(count);
  for (int i = 0; i < count; i++)
    x[i] = i, y[i] = 1;
  rocblas_handle handle;
  if (rocblas_create_handle(&handle) ||
      rocblas_saxpy(handle, count, &factor, x, 1, argc > 1 ? (float *)0x12345000 : y, 1))
    return 3;
  CHECK(hipDeviceSynchronize());
  std::printf("last %g\n", y[count - 1]);
}
