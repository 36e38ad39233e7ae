// launcher FILE KERNEL: runs a kernel of matrix.cl or add.py on a[i] = i and b[i] = 1000 + i % 7,
// and prints the sum of its output.
#include "sample.h"

#include <string>

int main(int, char **argv) {
  int n = 16, count = n * n;
  float *a = pinned<float>(count), *b = pinned<float>(count), *out = pinned<float>(count);
  for (int i = 0; i < count; i++) {
    a[i] = i;
    b[i] = 1000 + i % 7;
  }
  hipModule_t module;
  hipFunction_t kernel;
  CHECK(hipModuleLoad(&module, argv[1]));
  CHECK(hipModuleGetFunction(&kernel, module, argv[2]));

  std::string name = argv[2];
  void *none = nullptr;
  void *copy[] = {&a, &out};
  void *multiply[] = {&a, &b, &out, &n};
  // Triton adds two pointers of its own.
  void *add[] = {&a, &b, &out, &count, &none, &none};
  if (name == "add") {
    int lanes;
    CHECK(hipDeviceGetAttribute(&lanes, hipDeviceAttributeWarpSize, 0));
    CHECK(hipModuleLaunchKernel(kernel, 4, 1, 1, lanes, 1, 1, 0, nullptr, add, nullptr));
  } else {
    void **arguments = name == "vector_copy" ? copy : multiply;
    CHECK(hipModuleLaunchKernel(kernel, 2, 2, 1, 8, 8, 1, 0, nullptr, arguments, nullptr));
  }
  CHECK(hipDeviceSynchronize());
  double total = 0;
  for (int i = 0; i < count; i++)
    total += out[i];
  std::printf("total %.0f\n", total);
}
