// Loads the libraries that it is given, and waits. With LIBRARY it is one of them.
#ifdef LIBRARY
int library_function(int value) { return value + 1; }
#else
#include <dlfcn.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

int main(int count, char **paths) {
  for (int index = 1; index < count; index++)
    if (!dlopen(paths[index], RTLD_NOW))
      return 2;
  prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  puts("loaded");
  fflush(stdout);
  pause();
}
#endif
