# Linux 5.10, where every job gets a copy of the root filesystem.
expect '"filesystem": ?"copy"' 'proofbox run --no-checkout --result result -- true; cat result'
check_the_basics
