// rocFFT: the transform of a constant. With an argument, the input is an address that nothing maps.
#include "../sample.h"

#include <rocfft/rocfft.h>

int main(int argc, char **) {
  const size_t length = 16;
  float2 *signal = pinned<float2>(length), *spectrum = pinned<float2>(length);
  for (size_t i = 0; i < length; i++)
    signal[i].x = 3;
  void *in = argc > 1 ? (void *)0x12345000 : signal, *out = spectrum;
  rocfft_plan plan;
  if (rocfft_setup() ||
      rocfft_plan_create(&plan, rocfft_placement_notinplace, rocfft_transform_type_complex_forward,
                         rocfft_precision_single, 1, &length, 1, nullptr) ||
      rocfft_execute(plan, &in, &out, nullptr))
    return 3;
  CHECK(hipDeviceSynchronize());
  std::printf("first %g\n", spectrum[0].x);
  rocfft_plan_destroy(plan);
  rocfft_cleanup();
}
