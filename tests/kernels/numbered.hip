// What modules.hip loads: a code object, or with BALLAST a library that bundles that file 1,024 times.
#include <hip/hip_runtime.h>

extern "C" __global__ void kernel_00000(int *total) { *total += 1; }

#if defined(BALLAST) && !defined(__HIP_DEVICE_COMPILE__)
asm(".pushsection .hip_fatbin, \"a\"\n.rept 1024\n.balign 4096\n.incbin \"" BALLAST "\"\n.endr\n.popsection");
#endif

#ifdef BALLAST
extern "C" void launch(int *total) { kernel_00000<<<1, 1>>>(total); }
#else
__device__ char table[TABLE_BYTES] = {1};
#endif
