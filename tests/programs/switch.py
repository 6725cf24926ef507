"""Gives up root with and without a second thread, and tries to take it back."""

import os
import threading


def attempt(what, uid):
    try:
        os.setuid(uid)
    except OSError:
        print(f"{what}: refused", flush=True)


if os.fork() == 0:
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    attempt("with threads", 9)
    os._exit(0)
os.wait()

os.seteuid(9)
os.seteuid(0)
os.setgroups([])
os.setgid(7)
os.setuid(9)
os.setuid(9)
print(os.getresuid(), os.getresgid())
attempt("back to root", 0)
