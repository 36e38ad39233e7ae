// Loads, runs and unloads code objects in turn. Usage: loader ROUNDS FIRST SECOND
// They come from a file, from memory and from a file that is then deleted.
#include "sample.h"

#include <fstream>
#include <iterator>
#include <string>
#include <unistd.h>

static hipModule_t load(int way, const char *path, const std::string &image) {
  hipModule_t module;
  if (way == 0) {
    CHECK(hipModuleLoad(&module, path));
  } else if (way == 1) {
    CHECK(hipModuleLoadData(&module, image.data()));
  } else {
    char copy[] = "/tmp/code-object-XXXXXX";
    close(mkstemp(copy));
    std::ofstream(copy) << image;
    CHECK(hipModuleLoad(&module, copy));
    unlink(copy);
  }
  return module;
}

static void nearly_done() {}

int main(int argc, char **argv) {
  const int rounds = std::atoi(argv[1]);
  int *total = pinned<int>(1);
  for (int round = 0; round < rounds; round++) {
    if (round == rounds - 6)
      nearly_done();
    const char *path = argv[2 + round % 2];
    std::ifstream file(path);
    const std::string image(std::istreambuf_iterator<char>(file), {});
    hipModule_t module = load(round % 3, path, image);
    hipFunction_t kernel;
    CHECK(hipModuleGetFunction(&kernel, module, round % 2 ? "second" : "first"));
    void *arguments[] = {&total};
    CHECK(hipModuleLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr));
    CHECK(hipDeviceSynchronize());
    CHECK(hipModuleUnload(module));
  }
  std::printf("total %d\n", *total);
}
