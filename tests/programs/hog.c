/* Takes a bounded amount of one resource, holds it for some seconds, and exits 0.
 *
 * usage: hog KIND AMOUNT SECONDS     AMOUNT is megabytes, or a count; at most 1024 of either, times 64 for files */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#define MB (1 << 20)

static long amount, seconds;
static char block[MB];

static void *hold(void *unused) {
    sleep(seconds);
    _exit(0);
}

static void touch(long megabytes, int sharing) {
    for (long i = 0; i < megabytes; i++) memset(mmap(NULL, MB, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0), 1, MB);
}

static void *touch_and_hold(void *unused) {
    touch(amount, MAP_PRIVATE);
    return hold(NULL);
}

static void fill(int fd) {
    for (long i = 0; i < amount; i++)
        if (write(fd, block, MB) < 0) return;
}

int main(int argc, char **argv) {
    if (argc != 4 || (amount = atol(argv[2])) > 1024) return 2;
    seconds = atol(argv[3]);
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 16);
#define KIND(name) if (!strcmp(argv[1], name))
    KIND("one-process") touch(amount, MAP_PRIVATE);
    KIND("many-processes") for (long i = 0; i < amount / 16; i++) if (fork() == 0) { touch(16, MAP_PRIVATE); hold(NULL); }
    KIND("without-main-thread") { pthread_create(&thread, &small, touch_and_hold, NULL); pthread_exit(NULL); }
    KIND("shared-mapping") touch(amount, MAP_SHARED);
    KIND("system-v") for (long i = 0; i < amount; i++) shmdt(memset(shmat(shmget(IPC_PRIVATE, MB, 0600), NULL, 0), 1, MB));
    KIND("tmpfs") fill(creat("/dev/shm/hog", 0600));
    /* Twelve processes that share one copy: a sum of resident sizes would be twelve times the truth. */
    KIND("shared-by-forks") { touch(amount, MAP_PRIVATE); for (int i = 0; i < 11; i++) if (fork() == 0) hold(NULL); }
    KIND("processes") for (long i = 0; i < amount; i++) if (fork() == 0) hold(NULL);
    KIND("threads") for (long i = 0; i < amount; i++) pthread_create(&thread, &small, hold, NULL);
    KIND("disk") fill(creat("/tmp/hog", 0600));
    KIND("deleted-file") { int fd = creat("/tmp/hog", 0600); unlink("/tmp/hog"); fill(fd); }
    KIND("files") for (long i = 0; i < amount * 64; i++) { sprintf(block, "/tmp/%ld", i); close(creat(block, 0600)); }
    KIND("output") fill(1);
    hold(NULL);
}
