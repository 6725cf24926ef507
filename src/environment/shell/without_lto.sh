# Puts a wrapper before each of GCC's names on the PATH. Its options come last, and the last of the LTO options wins.
cd /usr/bin || exit
for name in {,x86_64-linux-gnu-}{cc,c++,gcc,g++}{,-[0-9]*}; do
    [ -x "$name" ] || continue
    rm -f "/usr/local/bin/$name"
    printf '#!/bin/sh\nexec /usr/bin/%s "$@" -fno-lto -fno-whole-program\n' "$name" > "/usr/local/bin/$name" || exit
done
chmod +x /usr/local/bin/*
