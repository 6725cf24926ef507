/* Signals pid 1 in the ways that could hide the sender, then exits with status 7. */
#define _GNU_SOURCE
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

static void signal_init(void) {
    int codes[] = {SI_USER, SI_TKILL, SI_QUEUE};
    for (int i = 0; i < 3; i++) {
        siginfo_t from_nobody = {.si_code = codes[i]};
        syscall(SYS_rt_sigqueueinfo, 1, SIGTERM, &from_nobody);
        usleep(20000);
    }
    syscall(SYS_tgkill, 1, 1, SIGHUP);
    kill(1, SIGINT);
    usleep(200000);
}

int main(void) {
    signal_init();

    /* A signal that finds the queue full is delivered without its sender. */
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGRTMIN);
    sigprocmask(SIG_BLOCK, &set, NULL);
    int queued = 0;
    while (sigqueue(getpid(), SIGRTMIN, (union sigval){0}) == 0)
        if (++queued > 5000) return 1;
    signal_init();
    return 7;
}
