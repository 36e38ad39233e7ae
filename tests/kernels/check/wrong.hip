// Kernels with one silent bug each. The arguments name those to run.
#include <hip/hip_runtime.h>

#include <cstdio>
#include <string>
#include <vector>

__device__ int table[40];
__device__ int beside[40];

template <typename T> __global__ void bump(T *x, int last) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i <= last)
    x[i] += 1; // one too many
}

__global__ void shift_left(const float *x, float *y) {
  y[threadIdx.x] = x[int(threadIdx.x) - 1]; // one too early
}

__global__ void fill_table(int count) {
  if (threadIdx.x < count)
    table[threadIdx.x] = beside[0]; // past the table
}

__global__ void spill(float *out) {
  __shared__ float near[64], far[64];
  int t = threadIdx.x;
  near[t] = far[t] = t;
  __syncthreads();
  far[t + 1] = -1; // past one array
  __syncthreads();
  near[t + 1] = -2; // past the other
  __syncthreads();
  out[t] = near[t] * far[t];
}

__global__ void past_dynamic(float *out) {
  extern __shared__ float row[];
  row[threadIdx.x] = 1;
  __syncthreads();
  out[threadIdx.x] = row[threadIdx.x + 1]; // past all LDS
}

__global__ void past_stack(int *out, int index) {
  volatile int own[8] = {};
  own[index] = 1; // past the stack
  out[threadIdx.x] = own[0];
}

__global__ void crooked(int offset) {
  __shared__ int counts[4];
  counts[threadIdx.x % 4] = 0;
  __syncthreads();
  atomicAdd((int *)((char *)counts + offset), 1); // not aligned
  __syncthreads();
  beside[1] = counts[0];
}

__global__ void mirror(float *out) {
  __shared__ float cells[256];
  int t = threadIdx.x;
  cells[t] = 0;
  __syncthreads();
  int value = 3 * t + 1;
  cells[t] = value;        // the racing write
  out[t] = cells[255 - t]; // the racing read
}

__global__ void total(float *sum) {
  if (threadIdx.x == 0)
    *sum += blockIdx.x + 1; // across workgroups
}

__global__ void flag_all(int *found) { *found = 1; }

__global__ void unfenced(float *parts, unsigned *done, float *out) {
  if (threadIdx.x != 0)
    return;
  parts[blockIdx.x] = blockIdx.x + 1;
  if (atomicAdd(done, 1) == gridDim.x - 1)
    *out = parts[gridDim.x - 1 - blockIdx.x]; // with no fence
}

__global__ void half_filled(float *out, int count) {
  __shared__ float cells[128];
  if (threadIdx.x < count)
    cells[threadIdx.x] = 1;
  __syncthreads();
  out[threadIdx.x] = 2 * cells[127 - threadIdx.x]; // unwritten LDS
}

__global__ void twice(const float *x, float *y) {
  y[threadIdx.x] = 2 * x[threadIdx.x]; // unwritten global memory
}

__global__ void count_up(int *count) {
  atomicAdd(count, 1); // never cleared
}

__global__ void some_wait(float *out, int count) {
  if (threadIdx.x < count) {
    __syncthreads(); // only some come
    out[threadIdx.x] = 1;
  }
  __syncthreads(); // all come
  out[256 + threadIdx.x] = 2;
}

__global__ void lock_step(int *lock, int *count) {
  while (atomicCAS(lock, 0, 1) != 0) { // its own wave holds it
  }
  *count += 1;
  __threadfence();
  atomicExch(lock, 0);
}

__global__ void hasty(int *out) {
  __shared__ int cells[64];
  cells[threadIdx.x] = threadIdx.x;
  __syncthreads();
  int value, offset = 4 * threadIdx.x + unsigned(size_t(cells));
  asm volatile("ds_read_b32 %0, %1\n v_mov_b32 %0, %0" : "=v"(value) : "v"(offset) : "memory"); // no wait
  out[threadIdx.x] = value;
}

__global__ void weigh(const float *x, float *y) {
  float weight = expf(x[threadIdx.x]); // overflows
  y[threadIdx.x] = weight / (1 + weight);
}

template <typename T> T *make(size_t count, size_t cleared) {
  T *buffer;
  (void)hipMalloc(&buffer, count * sizeof(T)); // the allocation
  (void)hipMemset(buffer, 0, cleared * sizeof(T));
  return buffer;
}

template <typename T> T *zeros(size_t count) { return make<T>(count, count); }

void run(const std::string &bug) {
  float *out = zeros<float>(1024);
  if (bug == "after")
    bump<<<5, 256>>>(out, 1024); // the launch
  if (bug == "byte")
    bump<<<1, 64>>>(zeros<char>(41), 41);
  if (bug == "before")
    shift_left<<<1, 64>>>(out, zeros<float>(64));
  if (bug == "last-workgroup")
    bump<<<1024, 64>>>(zeros<int>(1024 * 64 - 1), 1024 * 64 - 1);
  if (bug == "late")
    for (int launch = 0; launch < 200; launch++)
      bump<<<1, 64>>>(out + 1000, launch == 150 ? 24 : 23);
  if (bug == "endless")
    bump<<<16000000, 64>>>(out, 0);
  if (bug == "freed") {
    int *gone = zeros<int>(100);
    (void)hipFree(gone);
    zeros<int>(100);
    bump<<<1, 64>>>(gone, 9);
  }
  std::vector<float> host(64, 1);
  if (bug == "host")
    bump<<<1, 64>>>(host.data(), 9);
  if (bug == "table")
    fill_table<<<1, 64>>>(41);
  if (bug == "spill")
    spill<<<1, 64>>>(out);
  if (bug == "dynamic")
    past_dynamic<<<1, 64, 256>>>(out);
  if (bug == "stack")
    past_stack<<<1, 64>>>((int *)out, 100000);
  if (bug == "crooked")
    crooked<<<1, 32>>>(2);
  if (bug == "mirror")
    mirror<<<1, 256>>>(out);
  if (bug == "total")
    total<<<4, 64>>>(out);
  if (bug == "same")
    flag_all<<<4, 64>>>((int *)out);
  if (bug == "unfenced")
    unfenced<<<4, 64>>>(out, zeros<unsigned>(1), out + 8);
  if (bug == "half-filled")
    half_filled<<<1, 128>>>(out, 127);
  if (bug == "half-cleared")
    twice<<<1, 64>>>(make<float>(64, 63), out);
  if (bug == "uncleared")
    count_up<<<1, 64>>>(make<int>(1, 0));
  if (bug == "other-barrier")
    some_wait<<<1, 256>>>(out, 128);
  if (bug == "divergent")
    some_wait<<<1, 32>>>(out, 20);
  if (bug == "deadlock")
    lock_step<<<2, 64>>>((int *)out, (int *)out + 1);
  if (bug == "hasty")
    hasty<<<1, 64>>>((int *)out);
  if (bug == "nan") {
    host[37] = 100;
    (void)hipMemcpy(out, host.data(), 256, hipMemcpyHostToDevice);
    weigh<<<1, 64>>>(out, out + 64);
  }
  (void)hipMemcpy(host.data(), out, 256, hipMemcpyDeviceToHost);
  (void)hipFree(out);
  printf("%s: %g\n", bug.c_str(), host[5]);
}

int main(int count, char **words) {
  for (int index = 1; index < count; index++)
    run(words[index]);
}
