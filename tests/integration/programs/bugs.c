// bugs NAME: dies of the bug of that name. PADDING moves its code, as a rebuild would.
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noinline))

static int* volatile nowhere;

#ifdef PADDING
APART int padding(int number) { return number * PADDING + rand(); }  // NOLINT: it never runs.
#endif

APART static void parse(void) { *nowhere = 1; }
APART static void price(void) { *nowhere = 2; }
APART static void render(void) { *nowhere = 3; }
APART static void check_stock(void) { abort(); }
APART static void check_address(void) {
  nowhere = NULL;
  abort();
}

APART static int ping(int depth);
// NOLINTBEGIN(misc-no-recursion): that is the bug.
APART static int pong(int depth) { return depth < 0 ? 0 : ping(depth + 1) + 2; }
APART static int ping(int depth) { return depth < 0 ? 0 : pong(depth + 1) + 1; }
// NOLINTEND(misc-no-recursion)

int main(int count, char** words) {
  const char* bug = words[count - 1];
  if (strcmp(bug, "parse") == 0) parse();
  if (strcmp(bug, "price") == 0) price();
  if (strcmp(bug, "render") == 0) render();
  if (strcmp(bug, "stock") == 0) check_stock();
  if (strcmp(bug, "address") == 0) check_address();
  return ping(0) + 1;
}
