// checked CODE KERNEL SIDE LAUNCHES: launches a kernel of checked.cl between two lines of input.
#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstdlib>

static void meet(const char *word) {
  (void)hipDeviceSynchronize();
  puts(word);
  fflush(stdout);
  getchar();
}

int main(int, char **words) {
  // A host thread that spins would take a core from the checker.
  (void)hipSetDeviceFlags(hipDeviceScheduleBlockingSync);
  hipModule_t module;
  hipFunction_t kernel;
  if (hipModuleLoad(&module, words[1]) || hipModuleGetFunction(&kernel, module, words[2]))
    return 1;
  int side = atoi(words[3]);
  float *buffers[3];
  for (float *&buffer : buffers)
    (void)hipMalloc(&buffer, sizeof(float) * side * side);
  for (float *input : {buffers[0], buffers[1]})
    (void)hipMemsetD32(input, 0x3f800000, side * side);
  void *arguments[] = {&buffers[0], &buffers[1], &buffers[2], &side};
  meet("ready");
  for (int left = atoi(words[4]); left > 0; left--)
    (void)hipModuleLaunchKernel(kernel, side / 16, side / 16, 1, 16, 16, 1, 0, 0, arguments, 0);
  meet("done");
}
