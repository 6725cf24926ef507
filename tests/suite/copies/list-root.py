"""Prints all that a program can learn of each file in the root filesystem, but its inode and its change time."""

import os
import stat
import zlib

MOUNT_POINTS = {"/dev", "/proc", "/sys"}


def show(path):
    status = os.lstat(path)
    content = None
    if stat.S_ISLNK(status.st_mode):
        content = os.readlink(path)
    elif stat.S_ISREG(status.st_mode):
        with open(path, "rb") as file:
            content = zlib.crc32(file.read())
    attributes = os.listxattr(path, follow_symlinks=False)
    print(ascii(path), oct(status.st_mode), status.st_mtime_ns, attributes, content)
    if stat.S_ISDIR(status.st_mode):
        for name in sorted(os.listdir(path)):
            if os.path.join(path, name) not in MOUNT_POINTS:
                show(os.path.join(path, name))


show("/")
