// Right kernels that look wrong to a careless checker. Each result is compared with the host's.
#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <vector>

#define ITEM (blockIdx.x * blockDim.x + threadIdx.x)

__global__ void count_from_zero(int *x, int n) {
  if (ITEM < n)
    x[ITEM] = ITEM;
}

__global__ void tree_sum(const int *x, int *sum, int n) {
  __shared__ int cells[128];
  int t = threadIdx.x;
  cells[t] = ITEM < n ? x[ITEM] : 0;
  __syncthreads();
  for (int half = 64; half >= 32; half /= 2) {
    if (t < half)
      cells[t] += cells[t + half];
    __syncthreads();
  }
  // The last steps rely on a wave's lanes running together.
  volatile int *own = cells;
  for (int half = 16; half > 0 && t < 16; half /= 2)
    own[t] += own[t + half];
  if (t == 0)
    atomicAdd(sum, own[0]);
}

__global__ void shuffle_sum(const int *x, int *sum, int n) {
  __shared__ int parts[32];
  int value = ITEM < n ? x[ITEM] : 0, lane = threadIdx.x % warpSize;
  for (int step = warpSize / 2; step > 0; step /= 2)
    value += __shfl_down(value, step);
  if (lane == 0)
    parts[threadIdx.x / warpSize] = value;
  __syncthreads();
  // Most of these were never written, and are dropped.
  int maybe = parts[lane % 32];
  value = threadIdx.x < blockDim.x / warpSize ? maybe : 0;
  for (int step = 16; step > 0; step /= 2)
    value += __shfl_xor(value, step);
  if (threadIdx.x == 0)
    atomicAdd(sum, value);
}

__global__ void locked(int *lock, int *count) {
  for (bool is_done = threadIdx.x % 16 != 0; __any(!is_done);)
    if (!is_done && atomicCAS(lock, 0, 1) == 0) {
      __threadfence();
      *count += 1;
      __threadfence();
      atomicExch(lock, 0);
      is_done = true;
    }
}

__global__ void last_block(int *parts, unsigned *done, int *sum) {
  __shared__ bool is_last;
  parts[ITEM] = 1;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0)
    is_last = atomicInc(done, gridDim.x) == gridDim.x - 1;
  __syncthreads();
  if (!is_last)
    return;
  __threadfence();
  int own = 0;
  for (int i = threadIdx.x; i < gridDim.x * blockDim.x; i += blockDim.x)
    own += parts[i];
  atomicAdd(sum, own);
  if (threadIdx.x == 0)
    *done = 0;
}

// Each workgroup waits for the next, so none can end before the last has started.
__global__ void relay(int *values, int *ready) {
  if (threadIdx.x != 0)
    return;
  int own = blockIdx.x, value = 1;
  if (own + 1 < gridDim.x) {
    while (!__hip_atomic_load(ready + own + 1, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_AGENT)) {
    }
    value += values[own + 1];
  }
  values[own] = value;
  __hip_atomic_store(ready + own, 1, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_AGENT);
}

// One wave hands a value to another through a flag in LDS.
__global__ void hand_over(int *out, int giver) {
  __shared__ int value, is_ready;
  if (threadIdx.x == 0)
    is_ready = 0;
  __syncthreads();
  if (threadIdx.x == giver) {
    value = 42;
    __hip_atomic_store(&is_ready, 1, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_WORKGROUP);
  } else if (threadIdx.x == 64 - giver) {
    while (!__hip_atomic_load(&is_ready, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_WORKGROUP)) {
    }
    *out = value;
  }
}

__global__ void early_return(const int *x, int *y, int n) {
  __shared__ int cells[128];
  int t = threadIdx.x;
  if (t >= n) {
    y[t] = 0;
    return;
  }
  cells[t] = x[t];
  __syncthreads();
  int other = cells[n - 1 - t];
  __syncthreads();
  y[t] = other;
}

__global__ void histogram(const int *x, int *bins, int n) {
  __shared__ int own[8], seen;
  __shared__ unsigned char marks[128];
  if (threadIdx.x < 8)
    own[threadIdx.x] = 0, seen = 0;
  marks[threadIdx.x % 4 * 32 + threadIdx.x / 4] = 1;
  __syncthreads();
  if (ITEM < n) {
    atomicAdd(&own[x[ITEM] % 8], marks[threadIdx.x]);
    atomicAdd(&seen, 1);
  }
  __syncthreads();
  if (threadIdx.x < 8 && seen > 0)
    atomicAdd(bins + threadIdx.x, own[threadIdx.x]);
}

struct Padded {
  char tag;
  double value;
  short count;
};

__global__ void set_fields(Padded *all) {
  all[ITEM].tag = 1;
  all[ITEM].value = ITEM;
  all[ITEM].count = 2;
}

__global__ void copy_padding(const Padded *from, Padded *to, int *sum) {
  __shared__ Padded cells[64];
  cells[threadIdx.x] = from[threadIdx.x];
  __syncthreads();
  Padded own = to[threadIdx.x] = cells[63 - threadIdx.x];
  atomicAdd(sum, own.tag + own.count);
}

typedef int Triple __attribute__((ext_vector_type(3)));
__constant__ char letters[5] = {1, 2, 3, 4, 5};

// The compiler loads more than is there, for the last byte and for three words.
__global__ void widened(const char *__restrict__ bytes, const Triple *__restrict__ triple,
                        int *__restrict__ sum) {
  Triple own = triple[threadIdx.x / 64];
  const char *aligned = (const char *)__builtin_assume_aligned(bytes, 4);
  if (threadIdx.x == 0)
    *sum = aligned[4] + own.x + own.y + own.z + letters[4];
}

__global__ void logistic(float *y) { y[ITEM] = 1 / (1 + expf(10.f * ITEM)) + sqrtf(ITEM); }

__global__ void talk(int *out) {
  if (threadIdx.x % 64 == 0)
    printf("work-item %d of a right kernel\n", int(ITEM));
  out[ITEM] = 1;
}

// The flag is neither volatile nor atomic, as in some libraries.
__global__ void fenced_relay(int *counts, int *turn) {
  while (*turn < int(blockIdx.x))
    __threadfence();
  counts[blockIdx.x] = 1 + (blockIdx.x ? counts[blockIdx.x - 1] : 0);
  __threadfence();
  ++*turn;
}

__global__ void use_heap(int *sum) {
  int *own = (int *)malloc(3 * sizeof(int));
  own[2] = 1;
  atomicAdd(sum, own[2]);
  free(own);
}

__global__ void await_host(volatile int *flag, int *out) {
  for (*out = 1, flag[1] = 1; !flag[0];) {
  }
}

__managed__ int managed;
__global__ void add_one(int *x) { x[threadIdx.x] += 1; }

std::vector<void *> buffers;

template <typename T = int> T *fresh(size_t count) {
  (void)hipMalloc(&buffers.emplace_back(), count * sizeof(T));
  return (T *)buffers.back();
}

template <typename T = int> T *zeros(size_t count = 1) {
  T *buffer = fresh<T>(count);
  (void)hipMemsetAsync(buffer, 0, count * sizeof(T));
  return buffer;
}

void expect(const char *name, const int *result, int wanted) {
  int value = -1;
  (void)hipMemcpy(&value, result, sizeof value, hipMemcpyDefault);
  if (value != wanted)
    printf("WRONG %s: %d for %d\n", name, value, wanted), exit(1);
}

void use_each_kind_of_memory(int *numbers) {
  std::vector<int> host(64, 6);
  int *x = fresh(64), *last = x + 63;
  (void)hipMemcpy2D(x, 32, host.data(), 32, 32, 8, hipMemcpyHostToDevice);
  add_one<<<1, 64>>>(x), expect("rows", last, 7);
  (void)hipMemcpyDtoD(x = fresh(64), numbers, 256);
  add_one<<<1, 64>>>(x), expect("copy", x + 63, 64);
  (void)hipMemsetD32(x = fresh(64), 2, 64);
  add_one<<<1, 64>>>(x), expect("fill", x + 63, 3);
  (void)hipMallocAsync(&x, 256, 0);
  (void)hipMemsetAsync(x, 0, 256);
  add_one<<<1, 64>>>(x);
  (void)hipFreeAsync(x, 0);
  (void)hipHostMalloc(&x, 256);
  std::fill(x, x + 64, 4);
  add_one<<<1, 64>>>(x), expect("pinned", x, 5), (void)hipHostFree(x);
  (void)hipMallocManaged(&x, 256);
  std::fill(x, x + 64, 4);
  add_one<<<1, 64>>>(x), expect("managed", x, 5), (void)hipFree(x);
  add_one<<<1, 1>>>(&managed), expect("a managed variable", &managed, 1);
  (void)hipHostRegister(host.data(), 256, 0);
  (void)hipHostGetDevicePointer((void **)&x, host.data(), 0);
  add_one<<<1, 64>>>(x), expect("registered", x, 7), (void)hipHostUnregister(host.data());
}

int main(int count, char **) {
  const int n = 300, sum = n * (n - 1) / 2;
  int *numbers = fresh(n), *result;
  count_from_zero<<<3, 128>>>(numbers, n);
  tree_sum<<<3, 128>>>(numbers, result = zeros(), n), expect("tree", result, sum);
  shuffle_sum<<<3, 128>>>(numbers, result = zeros(), n), expect("shuffle", result, sum);
  locked<<<3, 128>>>(zeros(), result = zeros()), expect("lock", result, 24);
  last_block<<<5, 128>>>(fresh(640), zeros<unsigned>(), result = zeros());
  expect("last block", result, 640);
  relay<<<5, 64>>>(result = fresh(5), zeros(5)), expect("relay", result, 5);
  fenced_relay<<<3, 1>>>(result = fresh(3), zeros()), expect("fenced relay", result + 2, 3);
  for (int giver : {0, 64})
    hand_over<<<1, 128>>>(result = fresh(1), giver), expect("hand over", result, 42);
  early_return<<<1, 128>>>(numbers, result = fresh(128), 40), expect("early return", result, 39);
  histogram<<<3, 128>>>(numbers, result = zeros(8), n), expect("histogram", result, 38);
  Padded *padded = fresh<Padded>(64);
  set_fields<<<1, 64>>>(padded);
  copy_padding<<<1, 64>>>(padded, fresh<Padded>(64), result = zeros());
  expect("padding", result, 192);
  widened<<<1, 64>>>(zeros<char>(5), (Triple *)zeros(3), result = fresh(1));
  expect("widened", result, 5);
  logistic<<<1, 64>>>(fresh<float>(64));
  talk<<<2, 128>>>(result = fresh(256)), expect("printf", result + 255, 1);
  use_each_kind_of_memory(numbers);
  // With an argument, the kernels that no check can run to their ends.
  if (count > 1) {
    use_heap<<<2, 64>>>(result = zeros()), expect("heap", result, 128);
    volatile int *flag;
    (void)hipHostMalloc((void **)&flag, 8, hipHostMallocCoherent);
    flag[0] = flag[1] = 0;
    await_host<<<1, 1>>>(flag, result = fresh(1));
    while (!flag[1]) {
    }
    flag[0] = 1;
    expect("await", result, 1), (void)hipHostFree((void *)flag);
  }
  for (void *buffer : buffers)
    (void)hipFree(buffer);
  puts("all is right");
}
