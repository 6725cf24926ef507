/* Makes calls that a sandbox must deny or allow, and prints how each ended. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

static void show(const char *name, long result) { printf("%s %s\n", name, result == -1 ? strerrorname_np(errno) : "ok"); }

#define BARE(call) show(#call, syscall(SYS_##call, 0, 0, 0, 0, 0, 0))

int main(void) {
    BARE(io_uring_setup); BARE(bpf); BARE(perf_event_open); BARE(userfaultfd);
    BARE(add_key); BARE(keyctl); BARE(request_key);
    BARE(mount); BARE(umount2); BARE(pivot_root); BARE(chroot); BARE(fsopen); BARE(open_tree); BARE(move_mount);
    BARE(mount_setattr); BARE(setns); BARE(clone3); BARE(open_by_handle_at); BARE(pidfd_getfd);
    BARE(init_module); BARE(kexec_load); BARE(reboot); BARE(swapon); BARE(acct); BARE(syslog); BARE(sethostname);
    show("x32", syscall(0x40000000 | SYS_getpid));

    show("unshare-user", unshare(CLONE_NEWUSER));
    show("unshare-user-as-the-keeper", syscall(SYS_unshare, CLONE_NEWUSER, 0x61736b21));
    show("unshare-net", unshare(CLONE_NEWNET));
    long child = syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, 0, 0, 0, 0);
    if (child == 0) _exit(0);
    show("clone-user", child);
    show("TIOCSTI", ioctl(0, TIOCSTI, "x"));
    show("TIOCSTI-high-bits", syscall(SYS_ioctl, 0, 1UL << 32 | TIOCSTI, "x"));
    show("TIOCLINUX", ioctl(0, TIOCLINUX, "x"));
    show("personality-odd", syscall(SYS_personality, 0x0400000));
    show("raw-socket", socket(AF_INET, SOCK_RAW, 1));
    show("mknod", mknod("/tmp/disk", S_IFBLK | 0600, makedev(8, 0)));
    struct rlimit tight = {1, 1};
    show("prlimit-init", prlimit(1, RLIMIT_CPU, &tight, NULL));
    show("ptrace-init", ptrace(PTRACE_SEIZE, 1, 0, 0));
    show("renice-init", setpriority(PRIO_PROCESS, 1, 19));

    show("AF_VSOCK", socket(AF_VSOCK, SOCK_STREAM, 0));
    show("AF_ALG", socket(AF_ALG, SOCK_SEQPACKET, 0));
    show("AF_PACKET", socket(AF_PACKET, SOCK_RAW, 0));
    int file = open("/tmp/file", O_CREAT | O_WRONLY, 0600);
    show("fallocate", fallocate(file, 0, 0, 4096));
    show("ext4-move-extents", ioctl(file, 0xc028660f, 0));
    show("xfs-swap-extents", ioctl(file, 0xc0c0586d, 0));
    show("sysctl", open("/proc/sys/kernel/hostname", O_WRONLY));

    show("posix_fallocate", posix_fallocate(file, 0, 4096) ? -1 : 0);
    show("chown", fchown(file, 1000, 1000));
    show("personality-no-aslr", syscall(SYS_personality, 0x0040000));
    show("AF_INET", socket(AF_INET, SOCK_STREAM, 0));
    show("memfd_create", syscall(SYS_memfd_create, "x", 0));

    /* A 32-bit call has other numbers, so the filter cannot judge it. */
    fflush(stdout);
    if (fork() == 0) {
        __asm__ volatile("int $0x80" : : "a"(20));
        _exit(0);
    }
    int status;
    wait(&status);
    printf("i386 %s\n", WIFSIGNALED(status) ? "killed" : "ok");
    return 0;
}
