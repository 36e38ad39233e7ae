// A host program with no GPU work. Its first argument picks what it does.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { WORKERS = 4, ROUNDS = 5 };

unsigned table[4] = {0x11, 0x22, 0x7d23242a, 0x44};
volatile int running = 1;
static pthread_barrier_t all_started;
static volatile sig_atomic_t caught;

int add(int left, int right) {
  int sum = left + right;
  return sum;
}

static int compute(void) {
  int total = add(3, 4);
  total += table[0];
  printf("total %d\n", total);
  return 0;
}

static void tick(long worker) {
  __atomic_add_fetch(&table[3], worker, __ATOMIC_RELAXED);
}

static void *work(void *worker) {
  char name[16];
  snprintf(name, sizeof name, "<worker&%ld>", (long)worker);
  pthread_setname_np(pthread_self(), name);
  pthread_barrier_wait(&all_started);
  for (int round = 0; round < ROUNDS; round++)
    tick((long)worker);
  return NULL;
}

static int threads(void *(*job)(void *)) {
  pthread_t workers[WORKERS];
  pthread_barrier_init(&all_started, NULL, WORKERS);
  for (long i = 0; i < WORKERS; i++)
    pthread_create(&workers[i], NULL, job, (void *)i);
  for (int i = 0; i < WORKERS; i++)
    pthread_join(workers[i], NULL);
  printf("ticked %u\n", table[3]);
  return 0;
}

volatile int laps[WORKERS];
static int may_vfork;

static void lap(long worker, int round) {
  laps[worker] = round;
}

static void *race(void *worker) {
  for (int round = 0; round < 300; round++) {
    lap((long)worker, round);
    // A child that met a breakpoint would die of it.
    if (round % 100 == 50) {
      int status;
      const pid_t child = may_vfork && (long)worker % 2 ? vfork() : fork();
      if (!child) lap((long)worker, -1), _exit(0);
      if (waitpid(child, &status, 0) != child || status) abort();
    }
  }
  return NULL;
}

// gdb counts a hit twice if a signal comes as it steps off the breakpoint, so SIGCHLD is blocked.
static int race_and_fork(void) {
  sigset_t children;
  sigemptyset(&children);
  sigaddset(&children, SIGCHLD);
  pthread_sigmask(SIG_BLOCK, &children, NULL);
  return threads(race);
}

static void on_signal(int number) { caught = number; }

static int raise_signal(int number) {
  signal(number, on_signal);
  raise(number);
  printf("caught %d\n", caught);
  return 0;
}

static int crash(int *nowhere) {
  return *nowhere;
}

static void die_again(int number) {
  signal(number, SIG_DFL);
  raise(number);
}

static int crash_into_handler(void) {
  sigaction(SIGSEGV, &(struct sigaction){.sa_handler = die_again, .sa_flags = SA_NODEFER}, NULL);
  return crash((int *)32);
}

static int spin(void) {
  printf("spinning %d\n", getpid());
  fflush(stdout);
  while (running) {
  }
  puts("released");
  return 0;
}

static int nap(void) {
  printf("napping\n");
  fflush(stdout);
  while (running)
    usleep(200000);
  puts("woken");
  return 0;
}

static int load(const char *path) {
  void *library = dlopen(path, RTLD_NOW);
  int (*triple)(int) = (int (*)(int))dlsym(library, "triple");
  printf("tripled %d\n", triple(14));
  return dlclose(library);
}

static int read_clock(void) {
  struct timespec now;
  return clock_gettime(CLOCK_MONOTONIC, &now);
}

static int echo(char **words) {
  char line[64];
  while (*words)
    printf("[%s]", *words++);
  if (fgets(line, sizeof line, stdin))
    printf(" read %s", line);
  return 0;
}

int main(int argc, char **argv) {
  const char *mode = argc > 1 ? argv[1] : "";
  if (!strcmp(mode, "threads")) return threads(work);
  if (!strcmp(mode, "race")) return may_vfork = atoi(argv[2]), race_and_fork();
  if (!strcmp(mode, "signal")) return raise_signal(atoi(argv[2]));
  if (!strcmp(mode, "crash")) return crash((int *)24);
  if (!strcmp(mode, "handled-crash")) return crash_into_handler();
  if (!strcmp(mode, "spin")) return spin();
  if (!strcmp(mode, "nap")) return nap();
  if (!strcmp(mode, "load")) return load(argv[2]);
  if (!strcmp(mode, "clock")) return read_clock();
  if (!strcmp(mode, "echo")) return echo(argv + 2);
  if (!strcmp(mode, "exit")) return atoi(argv[2]);
  return compute();
}
