#include <stdio.h>

int add(int, int);

static int failures;

static void check(const char *name, int holds) {
    printf("%s: %s\n", name, holds ? "ok" : "wrong");
    failures += !holds;
}

int main(void) {
    check("nothing", add(0, 0) == 0);
    check("one", add(1, 0) == 1);
    check("many", add(40, 0) == 40);
    return failures;
}
