// A shared library that host.c loads late.
int triple(int value) {
  return 3 * value;
}
