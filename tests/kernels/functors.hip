// Kernels in the manner of Thrust and Kokkos: arguments that only the host constructs, with the
// user's code in a lambda or a functor inside them.
#include "sample.h"

struct View {
  float *data;
  int length;
  View(float *data, int length) : data(data), length(length) {}
};

template <typename Body> struct Policy {
  long first;
  Body body;
  Policy(long first, Body body) : first(first), body(body) {}
  __device__ void operator()(int i) { body(first + i); }
};

template <typename Driver> __global__ void launch(int count, Driver driver) {
  if (threadIdx.x < count)
    driver(threadIdx.x);
}

__global__ void fill(View view, int value) {
  view.data[threadIdx.x] = value + view.length; // in the kernel
}

struct Scale {
  View view;
  float factor;
  __device__ void operator()(int i) const {
    view.data[i] *= factor; // in the functor
  }
};

struct Counter {
  float *data;
  int count;
  __device__ void operator()(int i) {
    count += i;
    data[i] += count; // in the changing functor
  }
};

template <typename Body> void each(Body body) { launch<<<1, 64>>>(60, Policy<Body>(2, body)); }

int main() {
  float *data, slope = 2.5f;
  (void)hipMalloc(&data, 64 * sizeof(float));
  View view(data, 64);
  fill<<<1, 64>>>(view, 7);
  each([=] __device__(int i) {
    view.data[i] *= slope; // in the lambda
#ifdef TRAPS
    if (i > view.length - 9)
      __builtin_verbose_trap("range", "the view is too short");
#endif
  });
  each(Scale{view, 0.25f});
  each(Counter{data, 9});
  return hipDeviceSynchronize();
}
