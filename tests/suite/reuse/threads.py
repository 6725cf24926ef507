"""Uses threads, signals and child processes in the ways that a tracer could upset, and ends by executing `true`."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor


def add_zero(number: int) -> int:
    return subprocess.run(
        ["./check", "zero", str(number), "0", str(number)], capture_output=True, check=False
    ).returncode


with ThreadPoolExecutor(8) as threads:
    assert list(threads.map(add_zero, range(200))) == [0] * 200
with multiprocessing.Pool(3) as processes:
    assert processes.map(add_zero, range(20)) == [0] * 20

child = subprocess.Popen([sys.executable, "-c", "import os, signal; os.kill(os.getpid(), signal.SIGSTOP); exit(7)"])
_, status = os.waitpid(child.pid, os.WUNTRACED)
assert os.WIFSTOPPED(status)
child.send_signal(signal.SIGCONT)
assert child.wait() == 7

threading.Thread(target=os.execv, args=("/bin/true", ["true"])).start()
threading.Event().wait()
