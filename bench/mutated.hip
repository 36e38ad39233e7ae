// Right kernels of the usual kinds, in which recall.py plants one bug at a time.
// Each part runs from a comment that starts with "Part:" to the next.
#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

template <typename T = float> T *fresh(int count) {
  T *buffer;
  (void)hipMalloc(&buffer, count * sizeof(T));
  return buffer;
}

template <typename T = float> T *filled(int count, int period = 13) {
  std::vector<T> values(count);
  for (int i = 0; i < count; i++)
    values[i] = (7 * i + 3) % period;
  T *buffer = fresh<T>(count);
  (void)hipMemcpy(buffer, values.data(), count * sizeof(T), hipMemcpyHostToDevice);
  return buffer;
}

template <typename T> __global__ void digest(const T *values, int count, double *sum) {
  double own = 0;
  for (int i = threadIdx.x; i < count; i += blockDim.x)
    own += values[i] * double(i + 1);
  sum[threadIdx.x] = own;
}

// Stands for the next kernel of a program, which reads all of a result.
template <typename T> void use(const T *result, int count) {
  double *sums = fresh<double>(64), host[64], all = 0;
  digest<<<1, 64>>>(result, count, sums);
  (void)hipMemcpy(host, sums, sizeof host, hipMemcpyDeviceToHost);
  for (double sum : host)
    all += sum;
  printf("%a\n", all);
}

// Part: a transpose through LDS
__global__ void transpose(const float *in, float *out, int rows, int columns) {
  __shared__ float tile[16][17];
  int x = blockIdx.x * 16 + threadIdx.x, y = blockIdx.y * 16 + threadIdx.y;
  if (x < columns && y < rows)
    tile[threadIdx.y][threadIdx.x] = in[y * columns + x];
  __syncthreads();
  x = blockIdx.y * 16 + threadIdx.x, y = blockIdx.x * 16 + threadIdx.y;
  if (x < rows && y < columns)
    out[y * rows + x] = tile[threadIdx.x][threadIdx.y];
}
void run() {
  float *out = fresh(37 * 50);
  transpose<<<dim3(4, 3), dim3(16, 16)>>>(filled(37 * 50), out, 37, 50);
  use(out, 37 * 50);
}

// Part: a tiled product with ragged edges
__global__ void product(const float *a, const float *b, float *c, int n) {
  __shared__ float left[16][16], right[16][16];
  int x = threadIdx.x, y = threadIdx.y, column = blockIdx.x * 16 + x, row = blockIdx.y * 16 + y;
  float sum = 0;
  for (int start = 0; start < n; start += 16) {
    left[y][x] = 0;
    right[y][x] = 0;
    if (row < n && start + x < n)
      left[y][x] = a[row * n + start + x];
    if (column < n && start + y < n)
      right[y][x] = b[(start + y) * n + column];
    __syncthreads();
    for (int k = 0; k < 16; k++)
      sum += left[y][k] * right[k][x];
    __syncthreads();
  }
  if (row < n && column < n)
    c[row * n + column] = sum;
}
void run() {
  float *c = fresh(40 * 40);
  product<<<dim3(3, 3), dim3(16, 16)>>>(filled(40 * 40), filled(40 * 40), c, 40);
  use(c, 40 * 40);
}

// Part: a reduction with a stride over the grid
__global__ void reduce(const int *in, int *total, int n) {
  __shared__ int sums[256];
  int t = threadIdx.x;
  sums[t] = 0;
  for (int i = blockIdx.x * 256 + t; i < n; i += gridDim.x * 256)
    sums[t] += in[i];
  __syncthreads();
  for (int step = 128; step; step /= 2) {
    if (t < step)
      sums[t] += sums[t + step];
    __syncthreads();
  }
  if (t == 0)
    atomicAdd(total, sums[0]);
}
void run() {
  int *total = fresh<int>(1);
  (void)hipMemset(total, 0, sizeof(int));
  reduce<<<3, 256>>>(filled<int>(2000), total, 2000);
  use(total, 1);
}

// Part: a scan
__global__ void scan(const int *in, int *out, int n) {
  __shared__ int cells[256];
  int t = threadIdx.x;
  cells[t] = 0;
  if (t < n)
    cells[t] = in[t];
  __syncthreads();
  for (int step = 1; step < 256; step *= 2) {
    int earlier = 0;
    if (step - 1 < t)
      earlier = cells[t - step];
    __syncthreads();
    cells[t] += earlier;
    __syncthreads();
  }
  if (t < n)
    out[t] = cells[t];
}
void run() {
  int *out = fresh<int>(200);
  scan<<<1, 256>>>(filled<int>(200), out, 200);
  use(out, 200);
}

// Part: a histogram
__global__ void histogram(const int *in, int *bins, int n) {
  __shared__ int own[100];
  int t = threadIdx.x;
  if (t < 100) {
    own[t] = 0;
  }
  __syncthreads();
  for (int i = blockIdx.x * 256 + t; i < n; i += gridDim.x * 256)
    atomicAdd(&own[in[i]], 1);
  __syncthreads();
  if (t < 100)
    atomicAdd(&bins[t], own[t]);
}
void run() {
  int *bins = fresh<int>(100);
  (void)hipMemset(bins, 0, 100 * sizeof(int));
  histogram<<<2, 256>>>(filled<int>(1500, 100), bins, 1500);
  use(bins, 100);
}

// Part: a convolution with a halo
__global__ void convolve(const float *in, const float *taps, float *out, int n) {
  __shared__ float line[128 + 4];
  int t = threadIdx.x, first = blockIdx.x * 128;
  for (int i = t; i < 132; i += 128) {
    line[i] = 0;
    if (1 < first + i && first + i - 2 < n)
      line[i] = in[first + i - 2];
  }
  __syncthreads();
  float sum = 0;
  for (int k = 0; k < 5; k++)
    sum += taps[k] * line[t + k];
  if (first + t < n)
    out[first + t] = sum;
}
void run() {
  float *out = fresh(300);
  convolve<<<3, 128>>>(filled(300), filled(5), out, 300);
  use(out, 300);
}

// Part: rows scaled by their greatest value
__global__ void normalise(const float *in, float *out, int width) {
  __shared__ float tops[128];
  int t = threadIdx.x, row = blockIdx.x * width;
  tops[t] = 0;
  for (int i = t; i < width; i += 128)
    tops[t] = fmaxf(tops[t], in[row + i]);
  __syncthreads();
  float top = 1;
  for (int i = 0; i < 128; i++)
    top = fmaxf(top, tops[i]);
  for (int i = t; i < width; i += 128)
    out[row + i] = in[row + i] / top;
}
void run() {
  float *out = fresh(3 * 150);
  normalise<<<3, 128>>>(filled(3 * 150, 97), out, 150);
  use(out, 3 * 150);
}

// Part: a sparse product
__global__ void sparse(const int *columns, const float *values, const float *x, float *y, int rows) {
  int row = blockIdx.x * 64 + threadIdx.x;
  if (row < rows)
    for (int i = 3 * row; i < 3 * row + 3; i++)
      y[row] += values[i] * x[columns[i]];
}
void run() {
  float *y = fresh(90);
  (void)hipMemset(y, 0, 90 * sizeof(float));
  sparse<<<2, 64>>>(filled<int>(270, 90), filled(270), filled(90), y, 90);
  use(y, 90);
}

// Part: forces between bodies, by tiles
__global__ void forces(const float *places, float *out, int n) {
  __shared__ float tile[128];
  int t = threadIdx.x, own = blockIdx.x * 128 + t;
  float here = own < n ? places[own] : 0, sum = 0;
  for (int start = 0; start < n; start += 128) {
    if (start + t < n)
      tile[t] = places[start + t];
    __syncthreads();
    for (int k = 0; k < min(128, n - start); k++)
      sum += tile[k] - here;
    __syncthreads();
  }
  if (own < n)
    out[own] = sum;
}
void run() {
  float *out = fresh(200);
  forces<<<2, 128>>>(filled(200), out, 200);
  use(out, 200);
}

// Part: a stencil in two dimensions
__global__ void relax(const float *in, float *out, int n) {
  int x = blockIdx.x * 16 + threadIdx.x, y = blockIdx.y * 16 + threadIdx.y, at = y * n + x;
  if (0 < x && 0 < y && x < n - 1 && y < n - 1)
    out[at] = in[at - 1] + in[at + 1] + in[at - n] + in[at + n];
}
void run() {
  float *out = fresh(30 * 30);
  (void)hipMemset(out, 0, 30 * 30 * sizeof(float));
  relax<<<dim3(2, 2), dim3(16, 16)>>>(filled(30 * 30), out, 30);
  use(out, 30 * 30);
}
