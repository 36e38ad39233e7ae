// Loads a code object from an initialised array that it has overwritten, so that the runtime names
// a part of this program's file that holds something else. Usage: rewritten_image FILE
#include "sample.h"

alignas(4096) static char image[1 << 18] = "not a code object";

int main(int, char **argv) {
  std::fread(image, 1, sizeof image, std::fopen(argv[1], "rb"));
  int *total = pinned<int>(1);
  hipModule_t module;
  hipFunction_t kernel;
  void *arguments[] = {&total};
  CHECK(hipModuleLoadData(&module, image));
  CHECK(hipModuleGetFunction(&kernel, module, "first"));
  CHECK(hipModuleLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr));
  CHECK(hipDeviceSynchronize());
}
