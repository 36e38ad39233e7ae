// Does what ordinary HIP programs do, and checks every result on the host.
// With the argument `assert`, one work-item fails an assertion instead.
#include "control.h"
#include "floats.h"
#include "integers.h"
#include "libm.h"
#include "matrix.h"
#include "runtime.h"
#include "together.h"

int main(int argc, char **argv) {
  bool fail = argc > 1 && std::strcmp(argv[1], "assert") == 0;
  // Otherwise the host spins while it waits, on a core that the GPU could use.
  CHECK(hipSetDeviceFlags(hipDeviceScheduleBlockingSync));
  // Unoptimised recursion needs more than the default stack.
  CHECK(hipDeviceSetLimit(hipLimitStackSize, 4096));
  speak<<<1, 70>>>(fail ? 69 : 70);
  CHECK(hipDeviceSynchronize());

  int scale = argc > 1 ? std::atoi(argv[1]) : 1;
  compare<integers>("integers", 500 * scale);
  compare<integers, true>("integers", 20 * scale);
  compare<floats>("floats", 1000 * scale);
  compare<floats, true>("floats", 20 * scale);
  compare<libm>("libm", 250 * scale);
  compare<control>("control", 150 * scale);
  compare<control, true>("control", 5 * scale);
  check_sharing();
  check_atomics();
  check_exchanges();
  check_matrix();
  check_streams();
  check_copies();
  std::printf("%ld of %ld wrong\n", wrong, checked);
  return wrong != 0;
}
