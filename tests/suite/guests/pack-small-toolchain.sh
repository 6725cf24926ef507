# Writes this root filesystem as a tar stream, without all that a small C program's build does not need.
exec tar -C / --one-file-system -c \
    --exclude=./usr/share --exclude=./var/lib --exclude=./usr/lib/file --exclude=./usr/lib/git-core \
    --exclude=./usr/include/c++ --exclude=./usr/include/linux --exclude='./usr/lib/gcc/*/include/*intrin.h' \
    --exclude='python3*' --exclude='perl*' --exclude=gconv --exclude=security --exclude='*lto-dump*' --exclude=lto1 \
    --exclude=cc1plus --exclude=cmake --exclude=ctest --exclude=cpack --exclude='libicu*' --exclude='lib?san*' \
    --exclude='libstdc++.a' --exclude=libc.a .
