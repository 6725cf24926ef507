CFLAGS = -Itests/vendor

all: calc tests/driver

calc: main.c calc.c
	$(CC) $(CFLAGS) -o $@ $^

tests/driver: tests/driver.c calc.c FORCE
	$(CC) $(CFLAGS) -o $@ $(filter %.c,$^)

install: calc
	cp calc /usr/local/bin/

check:
	sh tests/run.sh

FORCE:
