check_PROGRAMS = sums
sums_SOURCES = tests/sums.c calc.c
TESTS = sums
