// A functor and a lambda, each deep inside one of rocThrust's kernels.
#include <thrust/device_vector.h>
#include <thrust/for_each.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/transform.h>

struct Axpy {
  float slope;
  Axpy(float slope) : slope(slope) {}
  __device__ float operator()(float x, float y) const {
    return slope * x + y; // in the functor
  }
};

int main() {
  thrust::device_vector<float> x(300, 2), y(300, 3);
  thrust::transform(x.begin(), x.end(), y.begin(), y.begin(), Axpy(2.5f));
  float *cells = thrust::raw_pointer_cast(y.data()), scale = 1.5f;
  thrust::counting_iterator<int> first(0);
  thrust::for_each(first, first + 300, [=] __device__(int i) {
    cells[i] *= scale; // in the lambda
  });
  return y[5] != 12;
}
