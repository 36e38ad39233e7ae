// Loads much GPU code, then runs one kernel: modules objects COUNT FILE | modules library FILE
#include <dlfcn.h>
#include <hip/hip_runtime.h>

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>
#include <string>

int main(int, char **argv) {
  int *total;
  if (hipHostMalloc(&total, sizeof *total)) return 2;
  if (std::strcmp(argv[1], "library") == 0) {
    void *library = dlopen(argv[2], RTLD_NOW);
    if (!library) return 2;
    ((void (*)(int *))dlsym(library, "launch"))(total);
    return hipDeviceSynchronize();
  }
  std::ifstream file(argv[3]);
  const std::string image(std::istreambuf_iterator<char>(file), {});
  const size_t name_at = image.find("kernel_00000");
  hipFunction_t kernel;
  for (int left = std::atoi(argv[2]); left--;) {
    // Each object is different, and the last has the name that it was built with.
    std::string &copy = *new std::string(image);
    const std::string number = std::to_string(100000 + left).substr(1), name = "kernel_" + number;
    for (size_t at = name_at; at != copy.npos; at = image.find("kernel_00000", at + 1))
      copy.replace(at, name.size(), name);
    hipModule_t module;
    if (hipModuleLoadData(&module, copy.data()) || hipModuleGetFunction(&kernel, module, name.c_str()))
      return 2;
  }
  void *arguments[] = {&total};
  return hipModuleLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr) ||
         hipDeviceSynchronize();
}
