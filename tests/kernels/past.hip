// Kernels with a past. Usage: past MODE [ROUNDS]
#include "sample.h"

constexpr int BLOCK = 128, CELLS = 2 * BLOCK;

struct Pair {
  int whole;
  float part;
};

struct View {
  const int *data;
  int columns;
  __device__ __attribute__((noinline, used)) int operator[](int index) const { return data[index]; }
  __device__ __attribute__((noinline, used)) const int &operator()(int row, int column) const {
    return data[row * columns + column];
  }
};

__device__ int calls;

__device__ __attribute__((noinline, used)) int triple(int value) {
  int tripled = 3 * value; // in triple
  return tripled;
}

__device__ __attribute__((noinline, used)) double blend(float a, double b, long c, bool twice) {
  return (a + b + c) * (twice ? 2 : 1);
}

__device__ __attribute__((noinline, used)) Pair swell(Pair pair, int &by) {
  calls += 1;
  return {pair.whole * by, pair.part * by};
}

__device__ __attribute__((noinline, used)) int peek(const int *place) { return *place; }

__device__ __attribute__((noinline, used)) int forever(volatile int value) {
  while (value)
    value = value + (value < 0);
  return 0;
}

__global__ void walk(const int *in, int *out, int rounds) {
  __shared__ int tile[BLOCK];
  int t = threadIdx.x, i = blockIdx.x * BLOCK + t;
  View view{in, 16};
  Pair pair{t, 0.5f};
  int total = 0;
  for (int round = 0; round < rounds; round++) {
    total += in[(i + round) % CELLS]; // in the loop
  }
  tile[t] = total;  // into the tile
  __syncthreads();
  int mirror = tile[BLOCK - 1 - t]; // from the tile
  if (t % 2)
    mirror = triple(mirror); // the odd side
  else
    mirror = mirror + 1; // the even side
  out[i] = mirror; // the output
  __syncthreads();
  out[CELLS + i] = view[t] + pair.whole; // the last line
}

__global__ void in_place(int *cells) {
  int i = blockIdx.x * BLOCK + threadIdx.x;
  int before = cells[i];
  cells[i] = max(before, 100); // the overwrite
  __syncthreads();
  cells[CELLS + i] = 1; // after the overwrite
}

// Each hop's load replaces its own address.
__global__ void chase(long **links, long *out) {
  int i = blockIdx.x * BLOCK + threadIdx.x;
  int hops = 2 + i % 3;
  long *at = links[i];
  for (int hop = 0; hop < hops; hop++)
    at = *(long **)at; // the hop
  out[i] = (long)at;
}

// It has overwritten its input by the time that it faults.
__global__ void scatter(float *values, const int *places) {
  int i = blockIdx.x * BLOCK + threadIdx.x;
  volatile float before = values[i];
  values[i] = before * 2 + 1;
  __threadfence();
  values[places[i]] = 0; // the scatter
}

__global__ void soften(const int *in, float *out) {
  int i = blockIdx.x * BLOCK + threadIdx.x;
  float sum = 0;
  for (int k = 1; k < 6; k++)
    sum += __expf(in[i] * 0.01f / k) + 1000 / (in[i] + k);
  float ratio = (in[i] - 170.0f) / (i - 170); // the ratio
  out[i] = sum * ratio; // softened
  out[CELLS + i] = sum;
}

__global__ void tickets(int *out) {
  int ticket = atomicAdd(out, 1);
  out[1 + ticket] = threadIdx.x; // the ticket
}

// Which lane faults depends on an atomic.
__global__ void lottery(int *counter, int **places) {
  int ticket = atomicAdd(counter, 1);
  counter[1] = *places[ticket];
}

int main(int argc, char **argv) {
  auto is = [&](const char *mode) { return !std::strcmp(argv[1], mode); };
  int *in = pinned<int>(CELLS), *out = pinned<int>(2 * CELLS + 1);
  for (int i = 0; i < CELLS; i++)
    in[i] = i;
  if (is("walk"))
    walk<<<2, BLOCK>>>(in, out, argc > 2 ? std::atoi(argv[2]) : 4);
  if (is("in-place")) {
    std::memcpy(out, in, CELLS * sizeof(int));
    in_place<<<2, BLOCK>>>(out);
  }
  if (is("chase") || is("chase-large")) {
    void *large;
    if (is("chase-large")) {
      CHECK(hipHostMalloc(&large, 1 << 30));
      std::memset(large, 1, 1 << 30);
    }
    long **links = pinned<long *>(2 * CELLS);
    for (int i = 0; i < CELLS; i++)
      links[i] = links[CELLS + i] = (long *)&links[CELLS + i];
    links[CELLS + 170] = (long *)0x12345678;
    chase<<<2, BLOCK>>>(links, pinned<long>(CELLS));
  }
  if (is("scatter")) {
    in[170] = 1 << 30;
    scatter<<<2, BLOCK>>>((float *)out, in);
  }
  if (is("soften"))
    soften<<<2, BLOCK>>>(in, (float *)out);
  if (is("tickets"))
    tickets<<<2, BLOCK>>>(out);
  if (is("lottery")) {
    int **places = pinned<int *>(CELLS);
    for (int i = 0; i < CELLS; i++)
      places[i] = i == 9 ? (int *)0x12345678 : in;
    lottery<<<1, 16>>>(out, places);
  }
  CHECK(hipDeviceSynchronize());
  std::printf("the sum is %ld\n", sum(out, 2 * CELLS));
}
