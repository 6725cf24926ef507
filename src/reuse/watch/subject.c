/* The project program of the tests of watching. Its first argument says what it does, before main or in it. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *mode = "";

static int is(const char *name) { return strcmp(mode, name) == 0; }

static void *idle(void *unused) {
    for (;;) pause();
}

/* Queues a signal for this process that has the details of one from outside. */
static void queue_false_signal(void) {
    siginfo_t info = {.si_signo = SIGHUP, .si_code = SI_USER};
    syscall(SYS_rt_sigqueueinfo, getpid(), SIGHUP, &info);
}

static void forge_signals(void) {
    sigset_t hangup, none;
    sigemptyset(&none);
    sigemptyset(&hangup);
    sigaddset(&hangup, SIGHUP);
    if (is("queue")) queue_false_signal();
    if (is("queue-and-unblock") || is("queue-and-suspend")) {
        sigprocmask(SIG_BLOCK, &hangup, NULL);
        queue_false_signal();
        if (is("queue-and-suspend")) sigsuspend(&none);
        sigprocmask(SIG_UNBLOCK, &hangup, NULL);
    }
    if (is("full-queue")) {
        setrlimit(RLIMIT_SIGPENDING, &(struct rlimit){0, 0});
        raise(SIGHUP);
    }
    if (is("async-io")) {
        int ends[2];
        pipe(ends);
        fcntl(ends[0], F_SETOWN, getpid());
        fcntl(ends[0], F_SETSIG, SIGHUP);
        fcntl(ends[0], F_SETFL, O_ASYNC);
        write(ends[1], "", 1);
    }
}

__attribute__((constructor)) static void before_main(int count, char **words) {
    pthread_t thread;
    if (count > 1) mode = words[1];
    if (is("exit-early")) exit(0);
    if (is("fail-early")) _exit(1);
    if (is("exec-early")) execl("/bin/true", "true", NULL);
    if (is("exec-self")) execl("/proc/self/exe", "again", NULL);
    if (is("thread-early")) pthread_create(&thread, NULL, idle, NULL);
    if (is("system-early")) system("/bin/true");
    if (is("fork-early") && fork() > 0) {
        int status;
        wait(&status);
        if (status != 0) _exit(1);
    }
    if (is("linger-early")) {
        close(creat("lingering", 0644));
        while (access("go-on", F_OK) != 0) usleep(1000);
    }
    forge_signals();
}

int main(int count, char **words) {
    if (is("fail")) return 3;
    if (is("sleep")) sleep(600);
    if (is("kill")) kill(atoi(words[2]), atoi(words[3]));
    if (is("system")) system(words[2]);
    if (is("trace-me")) return ptrace(PTRACE_TRACEME, 0, 0, 0) != 0;
    if (is("thread-early")) return system("! grep 'TracerPid:.[1-9]' /proc/$PPID/task/*/status") != 0;
    if (is("linger-early")) close(creat("reached-main", 0644));
    return 0;
}
