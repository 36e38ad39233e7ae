// A host program that makes processes and threads. Its first argument picks how.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/personality.h>
#include <sys/wait.h>
#include <unistd.h>

__thread int own = 7;
volatile long counts[2];
volatile int running = 1;

int in_both(int who) {
  return who + 1;
}

static int await(pid_t child) {
  int status;
  waitpid(child, &status, 0);
  in_both(0);
  printf("child gave %d\n", WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status));
  return 0;
}

static void tick(long index) {
  counts[index]++;
}

static void *count(void *index) {
  own = 100 + (long)index;
  while (running) {
    tick((long)index);
    usleep(1000);
  }
  return NULL;
}

static int threads(void) {
  pthread_t both[2];
  for (long i = 0; i < 2; i++)
    pthread_create(&both[i], NULL, count, (void *)i);
  for (int i = 0; i < 2; i++)
    pthread_join(both[i], NULL);
  return puts("joined") < 0;
}

static void on_signal(int number, siginfo_t *info, void *context) {
  printf("signal %d with errno %d\n", number, info->si_errno);
}

static int describe(char **words) {
  char folder[4096];
  const char *value = getenv("FAMILY");
  int fixed = !!(personality(0xffffffff) & ADDR_NO_RANDOMIZE);
  printf("in %s with %s, fixed %d:", getcwd(folder, sizeof folder), value ? value : "nothing", fixed);
  while (*words)
    printf("[%s]", *words++);
  return puts("") < 0;
}

int main(int argc, char **argv) {
  const char *mode = argc > 1 ? argv[1] : "";
  pid_t child;
  if (!strcmp(mode, "fork")) {
    if ((child = fork()) == 0) {
      // With more words, the child becomes that command.
      if (argc > 2)
        execv(argv[2], argv + 2);
      _exit(in_both(40));
    }
    return await(child);
  }
  if (!strcmp(mode, "vfork")) {
    if ((child = vfork()) == 0)
      execl(argv[0], argv[0], "leaf", NULL);
    return await(child);
  }
  if (!strcmp(mode, "exec")) return execv(argv[2], argv + 2);
  if (!strcmp(mode, "leaf")) return in_both(50);
  if (!strcmp(mode, "threads")) return threads();
  if (!strcmp(mode, "signal")) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO}, NULL);
    return raise(SIGUSR1);
  }
  if (!strcmp(mode, "call")) return getppid() < 0;
  return describe(argv + 1);
}
