// A host program that is awkward to debug. Its first argument picks how. It says "ready PID", and
// ends with "finished" when its input does.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static void say_ready(void) {
  printf("ready %d\n", getpid());
}

static void await_end_of_input(void) {
  for (char byte; read(0, &byte, 1);) {}
}

static void *finish(void *unused) {
  await_end_of_input();
  puts("finished");
  exit(0);
}

static void on_signal(int number) {
  char line[16];
  write(1, line, sprintf(line, "got %d\n", number));
}

static void tell_signals(void) {
  for (int number = 1; number <= SIGRTMAX; number++) {
    struct sigaction old;
    if (sigaction(number, NULL, &old)) continue;
    if (old.sa_handler == SIG_IGN)
      printf("ignores %d\n", number);
    else
      signal(number, on_signal);
  }
}

// The parent of a vfork sleeps where no signal and no debugger can wake it.
static void *get_stuck(void *unused) {
  if (vfork() == 0) {
    await_end_of_input();
    _exit(0);
  }
  return NULL;
}

static void *idle(void *unused) {
  for (;;) pause();
}

void tick(void) {}

static void *keep_ticking(void *unused) {
  for (;;) tick(), usleep(1000);
}

void marker(void) {}

void spoil(void) {
  __asm__ volatile("vpxord %zmm17, %zmm17, %zmm17; kxorw %k3, %k3, %k3");
}

// Holds a value in two of AVX-512's registers across `marker`.
static int hold_registers(void) {
  int vector, mask;
  __asm__ volatile("vpbroadcastd %0, %%zmm17; kmovw %0, %%k3" : : "r"(0x1234));
  marker();
  __asm__ volatile("vextracti32x4 $3, %%zmm17, %%xmm0; vmovd %%xmm0, %0; kmovw %%k3, %1"
                   : "=r"(vector), "=r"(mask) : : "xmm0");
  return printf("%x %x\n", vector, mask) < 0;
}

int main(int argc, char **argv) {
  pthread_t thread;
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  setlinebuf(stdout);
  if (!strcmp(argv[1], "avx512")) return hold_registers();
  if (!strcmp(argv[1], "signals")) tell_signals();
  if (!strcmp(argv[1], "stuck")) {
    pthread_create(&thread, NULL, keep_ticking, NULL);
    pthread_create(&thread, NULL, get_stuck, NULL);
  }
  if (!strcmp(argv[1], "idle")) {
    for (int left = atoi(argv[2]); left--;)
      pthread_create(&thread, NULL, idle, NULL);
  }
  if (!strcmp(argv[1], "main-exits")) {
    pthread_create(&thread, NULL, finish, NULL);
    say_ready();
    pthread_exit(NULL);
  }
  say_ready();
  finish(NULL);
}
