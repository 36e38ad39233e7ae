"""A worker that finds HIP's functions by name, as Triton does.

Usage: worker.py HIP CODE MODE [FILE to wait for | count of launches]
"""

import ctypes
import os
import resource
import sys
import threading
import time

hip_path, code_path, mode, *rest = sys.argv[1:]
rank = int(os.environ.get("RANK", "0"))
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1))
if "TITLE" in os.environ:
    import setproctitle

    setproctitle.setproctitle(os.environ["TITLE"] * 200)
hip = ctypes.CDLL(hip_path)
BYTES = 4 << 20


def check(status):
    if status:
        sys.exit(f"HIP says {status}")


def allocate(function):
    memory = ctypes.c_void_p()
    check(function(ctypes.byref(memory), ctypes.c_size_t(BYTES), 0))  # the allocation
    return memory


def load(name):
    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    check(hip.hipModuleLoad(ctypes.byref(module), code_path.encode()))
    check(hip.hipModuleGetFunction(ctypes.byref(function), module, name))
    return function


def launch(function, pointer, number):
    values = pointer, ctypes.c_long(number)
    arguments = (ctypes.c_void_p * 2)(*map(ctypes.addressof, values))
    shape = 1, 1, 1, 1, 1, 1, 0
    check(hip.hipModuleLaunchKernel(function, *shape, None, arguments, None))  # the launch


def layers(kernel, table, indices):
    for index in indices:
        yield launch(kernel, table, index)  # the layer


def forward(indices):
    list(layers(load(b"fill"), allocate(hip.hipMalloc), indices))  # the model
    check(hip.hipDeviceSynchronize())


def wait_for_file():
    while not os.path.exists(rest[0]):
        time.sleep(0.02)


def collective():
    flag = allocate(hip.hipHostMalloc)
    ctypes.c_int.from_address(flag.value).value = 0
    launch(load(b"await"), flag, 1)
    print(f"worker {os.getpid()} runs", flush=True)
    wait_for_file()
    ctypes.c_int.from_address(flag.value).value = 1


def late():
    forward([0])
    print(f"worker {os.getpid()} runs", flush=True)
    wait_for_file()


if mode == "fault":
    forward([1, 2, BYTES // 4 + 16 + rank, 3])
elif mode == "odd-name":
    name = 'f\x1b[31m"\u00e9\u4e16\n'
    names = {key: name for key in ("co_name", "co_qualname") if hasattr(forward.__code__, key)}
    forward.__code__ = forward.__code__.replace(**names)
    forward([BYTES // 4])
elif mode == "loop":
    kernel, table, seconds = load(b"fill"), allocate(hip.hipMalloc), 0.0
    for _ in range(0, int(rest[0]), 1000):
        start = time.process_time()
        list(layers(kernel, table, [0] * 1000))
        seconds += time.process_time() - start
        # This wait is for wavesim, so it is left out.
        check(hip.hipDeviceSynchronize())
    print(f"cpu {seconds} peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}")
else:
    thread = threading.Thread(target=late if rank == 1 else collective)
    thread.start()
    thread.join()  # the join
    check(hip.hipDeviceSynchronize())
print("worker ends with 0 wrong")
