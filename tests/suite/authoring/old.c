// Code of 2012, which today's toolchains refuse in three ways.
#define _GNU_SOURCE
#include <math.h>
#include <stdarg.h>
#include <stdio.h>

// tool.c has this line too, as if both had it from a header.
int counter;

static int second(int count, ...) {
    va_list arguments;
    va_start(arguments, count);
    va_arg(arguments, void);
    return va_arg(arguments, int);
}

int status(void) {
    puts(HAS_THREADS ? "PASS: threads" : "SKIP: threads");
    return pow10(second(2, 7, counter + 2)) != 100;
}
