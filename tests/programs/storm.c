// Many processes call setuid at once while timers interrupt them. Each checks that it got its own id and no more.
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static void ignore(int signal) { (void)signal; }

static int become(uid_t id) {
    sigset_t blocked;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR1);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    struct sigaction action = {.sa_handler = ignore, .sa_flags = SA_RESTART};
    sigaction(SIGALRM, &action, NULL);
    struct itimerval often = {{0, 20000}, {0, id}};
    setitimer(ITIMER_REAL, &often, NULL);
    if (setgid(id) || setuid(id) || getuid() != id || getgid() != id) return 1;
    sigprocmask(SIG_SETMASK, NULL, &blocked);
    return !sigismember(&blocked, SIGUSR1) || sigismember(&blocked, SIGALRM) || setuid(0) == 0;
}

int main(void) {
    for (uid_t id = 1000; id < 1100; id++)
        if (fork() == 0) _exit(become(id));
    int switched = 0, status;
    while (wait(&status) > 0) switched += status == 0;
    printf("%d switched\n", switched);
}
