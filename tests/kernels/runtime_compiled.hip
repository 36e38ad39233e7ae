// Compiles a kernel with hiprtc and runs it.
#include "sample.h"

#include <hip/hiprtc.h>

#include <string>
#include <vector>

static const char source[] = R"(__device__ int square(int value) {
  return value * value;
}
extern "C" __global__ void squares(int *out, int bias) {
  int input = threadIdx.x + bias;
  out[threadIdx.x] = square(input);
}
)";

int main(int, char **argv) {
  std::string target = std::string("--offload-arch=") + argv[1];
  const char *options[] = {"-g", "-O0", target.c_str()};
  hiprtcProgram program;
  size_t size;
  if (hiprtcCreateProgram(&program, source, "squares.hip", 0, nullptr, nullptr) ||
      hiprtcCompileProgram(program, 3, options) || hiprtcGetCodeSize(program, &size)) {
    hiprtcGetProgramLogSize(program, &size);
    std::string log(size, 0);
    hiprtcGetProgramLog(program, log.data());
    std::fprintf(stderr, "hiprtc: %s\n", log.c_str());
    return 2;
  }
  std::vector<char> code(size);
  hiprtcGetCode(program, code.data());

  hipModule_t module;
  hipFunction_t kernel;
  CHECK(hipModuleLoadData(&module, code.data()));
  CHECK(hipModuleGetFunction(&kernel, module, "squares"));
  int *out = pinned<int>(32), bias = 5;
  void *arguments[] = {&out, &bias};
  CHECK(hipModuleLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, nullptr, arguments, nullptr));
  CHECK(hipDeviceSynchronize());
  std::printf("total %ld\n", sum(out, 32));
}
