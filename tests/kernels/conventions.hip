// Every kind of frame that the compilers build, called with only some lanes on.
// HIP's headers are left out, because they refuse 64 lanes on the targets that default to 32.

#define FUNCTION __attribute__((device, noinline))

FUNCTION int leaf(int a, int b) { return a * b + 1; }

FUNCTION int other_leaf(int a, int b) { return a - b; }

FUNCTION int recursive(int n) {
    if (n <= 1) return leaf(n, 2);
    int rest = recursive(n - 1);
    return rest * n + leaf(rest, n);
}

FUNCTION int tail_call(int n) { return recursive(n % 2 + 1); }

FUNCTION int realigned(int n) {
    alignas(128) volatile int slots[40];
    slots[n % 40] = n;
    slots[3] = recursive(n % 3);
    return slots[3] + slots[n % 40];
}

FUNCTION int dynamic(int n) {
    volatile int *slots = (int *)__builtin_alloca(4 * (n % 4 + 1));
    slots[0] = leaf(n, n);
    return slots[0] + recursive(1);
}

FUNCTION int large(int n) {
    volatile int slots[1200];
    slots[n] = n;
    return recursive(n % 2) + slots[n] + n;
}

// Many values live across calls, in branches and a loop that lanes leave one by one.
FUNCTION int crowded(int (*function)(int, int), int n) {
    int a = n * 3, b = n ^ 21, c = n + 100, d = n * n;
    for (int round = 0; round < n % 3 + 1; round++) {
        if (n & 8) {
            a += function(b, round);
            if (a % 5 == 0) break;
        } else if (n & 16) {
            b += function(c, d);
        } else {
            d -= function(a, c);
        }
        c += a;
    }
    return a + b * c - d;
}

// Its return address is in lanes that are off when it calls.
FUNCTION void quiet(int *out, int n) {
    if (n > 4) *out = crowded(__builtin_amdgcn_readfirstlane(n) & 2 ? other_leaf : leaf, n);
    __builtin_amdgcn_wave_barrier();
}

FUNCTION int clobbers(int n) {
    asm volatile("v_mov_b32 v40, 7\n v_mov_b32 v41, 7\n s_mov_b32 s36, 7\n s_mov_b32 s48, 7"
                 ::: "v40", "v41", "s36", "s48");
    return n;
}

[[noreturn]] FUNCTION void finish(int *out, int n) {
    int kept = n * 7;
    if (n & 2) kept += recursive(2);
    *out = kept + recursive(1);
    __builtin_amdgcn_endpgm();
}

FUNCTION void last(int *out, int n) {
    if (n > 2) finish(out, n);
    *out = n;
}

extern "C" __attribute__((global)) void conventions(int *out) {
    int lane = __builtin_amdgcn_workitem_id_x();
    int sum = recursive(lane % 3) + tail_call(lane);
    if (lane % 4 == 1) {
        sum += realigned(lane) + clobbers(lane);
    } else if (lane > 0) {
        sum += dynamic(lane) + large(lane);
    }
    if (lane != 7) quiet(out + lane, lane);
    out[64 + lane] = sum;
    last(out + 128 + lane, lane);
}
