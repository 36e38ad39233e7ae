// Ordinary work in device memory, for `wavestub check`. The argument names the library.
#include "../sample.h"

#include <rocblas/rocblas.h>
#include <rocfft/rocfft.h>
#include <rocprim/device/device_histogram.hpp>
#include <rocprim/device/device_radix_sort.hpp>
#include <rocprim/device/device_reduce.hpp>
#include <rocprim/device/device_scan.hpp>
#include <rocprim/device/device_select.hpp>
#include <string>
#include <vector>

template <typename T> T *fresh(size_t count) {
  T *buffer;
  CHECK(hipMalloc(&buffer, count * sizeof(T)));
  return buffer;
}

template <typename T> T *filled(size_t count) {
  std::vector<T> values(count);
  for (size_t i = 0; i < count; i++)
    values[i] = 1 + i * 7919 % 97;
  T *buffer = fresh<T>(count);
  CHECK(hipMemcpy(buffer, values.data(), count * sizeof(T), hipMemcpyHostToDevice));
  return buffer;
}

// The first call only asks how much room the second needs.
template <typename F> void with_room(F algorithm) {
  size_t bytes;
  CHECK(algorithm(nullptr, bytes));
  CHECK(algorithm(fresh<char>(bytes), bytes));
}
#define PRIM(name, ...) with_room([&](void *room, size_t &bytes) { return rocprim::name(room, bytes, __VA_ARGS__); })

void prim() {
  const size_t n = 20011;
  int *in = filled<int>(n);
  PRIM(reduce, in, fresh<int>(1), n);
  PRIM(inclusive_scan, in, fresh<int>(n), n);
  PRIM(unique, in, fresh<int>(n), fresh<unsigned>(1), n);
  PRIM(radix_sort_keys, in, fresh<int>(n), n);
  PRIM(histogram_even, in, n, fresh<unsigned>(10), 11, 0, 100);
}

int blas() {
  const int n = 75;
  const float one = 1, zero = 0;
  float *a = filled<float>(n * n), *x = filled<float>(n), number;
  int index;
  rocblas_handle handle;
  const auto plain = rocblas_operation_none, turned = rocblas_operation_transpose;
  return rocblas_create_handle(&handle) || rocblas_sdot(handle, n * n, a, 1, a, 1, &number) ||
         rocblas_snrm2(handle, n * n, a, 1, &number) ||
         rocblas_isamax(handle, n * n, a, 1, &index) ||
         rocblas_sgemv(handle, plain, n, n, &one, a, n, x, 1, &zero, fresh<float>(n), 1) ||
         rocblas_sgemv(handle, turned, n, n, &one, a, n, x, 1, &zero, fresh<float>(n), 1) ||
         rocblas_ssymv(handle, rocblas_fill_lower, n, &one, a, n, x, 1, &zero, fresh<float>(n), 1) ||
         rocblas_sgemm(handle, plain, turned, n, n, n, &one, a, n, a, n, &zero, fresh<float>(n * n), n) ||
         rocblas_strsv(handle, rocblas_fill_lower, plain, rocblas_diagonal_non_unit, n, a, n, x, 1);
}

int transform(rocfft_transform_type type, std::vector<size_t> lengths) {
  const size_t batch = 3, count = 2 * batch * lengths[0] * (lengths.size() > 1 ? lengths[1] : 1);
  void *in = filled<float>(count), *out = fresh<float>(count);
  rocfft_plan plan;
  return rocfft_plan_create(&plan, rocfft_placement_notinplace, type, rocfft_precision_single,
                            lengths.size(), lengths.data(), batch, nullptr) ||
         rocfft_execute(plan, &in, &out, nullptr) || hipDeviceSynchronize() ||
         rocfft_plan_destroy(plan);
}

int fft() {
  const auto complex = rocfft_transform_type_complex_forward;
  return rocfft_setup() || transform(complex, {1000}) || transform(complex, {64, 32}) ||
         transform(rocfft_transform_type_real_forward, {512}) || rocfft_cleanup();
}

int main(int, char **words) {
  const std::string library = words[1];
  if (library == "prim")
    prim();
  else if (library == "blas" ? blas() : fft())
    return 3;
  CHECK(hipDeviceSynchronize());
}
