// Variables of every kind, each with a value that follows from its work-item.
// The grid is 2 x 1 workgroups of 10 x 4 work-items, so the last wave of each is partly filled.
#include "sample.h"

enum class Colour { red, green, blue };

struct Point {
  int x;
  float y;
  double z;
};

struct Links {
  int *mine;
  int *shared;
  int *global;
  Links *next;
  long lookalike;
};

struct Flags {
  unsigned low : 3;
  int high : 9;
};

struct Counted {
  int copies;
  __device__ Counted() : copies(0) {}
  __device__ Counted(const Counted &other) : copies(other.copies + 1) {}
};

template <typename T, int N> struct Row {
  T cells[N];
  __device__ T total() const {
    T sum = 0;
    for (int i = 0; i < N; i++)
      sum += cells[i];
    return sum; // in a method
  }
};

namespace tuning {
__device__ int bonus = 7;
}
__device__ int offset = 7;
__constant__ short table[4] = {10, 20, 30, 40};

__device__ __forceinline__ int square(int side) {
  int area = side * side;
  return area; // in an inlined function
}

__device__ int inspect(Point &point, const Links *links, Counted counted, int depth) {
  int here = 100 * depth + point.x;
  if (depth > 0)
    return inspect(point, links, counted, depth - 1) + here;
  return *links->mine + counted.copies; // at the bottom
}

__global__ void variables(int *out, Point origin, char letter) {
  __shared__ int tile[40];
  __shared__ float weights[8];
  int id = threadIdx.y * blockDim.x + threadIdx.x;
  tile[id] = 1000 * blockIdx.x + id;
  weights[id % 8] = id % 8 + 0.5f;
  __syncthreads();

  long wide = -(1L << 40) - id;
  bool odd = id % 2;
  Colour colour = Colour::blue;
  Flags flags = {5, -id};
  Point point = {id, id + origin.y, origin.z * id};
  Row<short, 3> row = {{1, 2, short(id)}};
  int grid[2][3] = {{1, 2, 3}, {4, 5, id}};
  int *nothing = nullptr;
  // The last member has the bits of a pointer to private memory, and is none.
  Links tail = {&grid[1][2], &tile[id], out, nullptr, long(&id)};
  Links head = {&id, tile, out, &tail, 0};
  int extra = 0;
  int result = inspect(point, &head, Counted(), 2); // all set
  result += row.total() + square(id) + table[id % 4] + tuning::bonus + letter;
  out[blockIdx.x * 40 + id] = extra + *head.shared + int(weights[0]) + offset; // last
}

int main() {
  int *out = pinned<int>(80);
  out[0] = 77;
  variables<<<2, dim3(10, 4)>>>(out, Point{1, 0.25f, 1.5}, 'w');
  CHECK(hipDeviceSynchronize());
  std::printf("out[0] %d, out[5] %d\n", out[0], out[5]);
}
