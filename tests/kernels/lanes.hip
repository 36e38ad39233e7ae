// Kernels whose lanes differ. The first argument picks one.
#include "sample.h"

__device__ int negate(int value) {
  int negated = -value;
  return negated;
}

__global__ void diverge(int *out, const float *x) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float half = x[i] / 2;
  int result;
  if (i % 2 == 0) {
    result = i * 10;
    result += 1;
  } else {
    result = negate(i);
    result -= 2;
  }
  for (int round = 0; round < i % 4; round++)
    result += 100;
  out[i] = result;
  if (half < 0)
    out[i] = 0; // no lane comes here
}

__global__ void reverse(int *out) {
  __shared__ int tile[128];
  int t = threadIdx.x;
  tile[t] = t;
  __syncthreads();
  int mirrored = tile[127 - t];
  out[t] = mirrored;
}

__global__ void staged(int *out) {
  __shared__ char marks[5];
  extern __shared__ double stage[];
  marks[threadIdx.x % 5] = 1;
  stage[threadIdx.x] = threadIdx.x + 0.5;
  __threadfence_block(); // staged
  out[threadIdx.x] = stage[31 - threadIdx.x] + marks[0];
}

__global__ void place(int *out) {
  out[0] = 7;
}

enum Colour { Red, Green = 5 };
struct Base {
  short id;
};
struct Particle : Base {
  float position[3];
  Colour colour;
  int charge : 4;
  unsigned mass : 20;
  Particle *next;

  __device__ float height() const { return position[2]; }
};
__device__ int table[2][3] = {{1, 2, 3}, {4, 5, 6}};

__global__ void particles(int *out) {
  int t = threadIdx.x;
  Particle particle = {{short(t)}, {0.5f, 1.5f, t * 0.25f}, t % 2 ? Green : Red, -3, 70000, nullptr};
  Particle other = particle;
  other.next = &particle;
  int &alias = t;
  _Float16 small = t;
  out[t] = particle.height() + table[1][t % 3];
}

int main(int argc, char **argv) {
  constexpr int BLOCKS = 4, BLOCK = 100, COUNT = BLOCKS * BLOCK;
  int *out = pinned<int>(COUNT);
  float *x = pinned<float>(COUNT);
  for (int i = 0; i < COUNT; i++)
    x[i] = i;
  if (!std::strcmp(argv[1], "diverge"))
    diverge<<<BLOCKS, BLOCK>>>(out, x);
  if (!std::strcmp(argv[1], "reverse"))
    reverse<<<1, 128>>>(out);
  if (!std::strcmp(argv[1], "place"))
    place<<<dim3(argc > 2 ? std::atoi(argv[2]) : 2, 3, 2), dim3(5, 4, 2)>>>(out);
  if (!std::strcmp(argv[1], "staged"))
    staged<<<1, 32, 32 * sizeof(double)>>>(out);
  if (!std::strcmp(argv[1], "shapes"))
    for (dim3 shape : {dim3(8, 16), dim3(128), dim3(4, 32), dim3(71)})
      place<<<2, shape>>>(out);
  if (!std::strcmp(argv[1], "particles"))
    particles<<<1, 32>>>(out);
  CHECK(hipDeviceSynchronize());
  std::printf("sum %ld\n", sum(out, COUNT));
}
