// A host program with a loop to stop in, and memory to read.
#include <stdlib.h>

enum { BYTES = 64 << 20 };
unsigned block[BYTES / sizeof(unsigned)];
int count;

void filled(void) {}
void tick(void) { count++; }

int main(void) {
  for (unsigned *word = block; word < block + BYTES / sizeof *word; word++) *word = random();
  filled();
  for (;;) tick();
}
