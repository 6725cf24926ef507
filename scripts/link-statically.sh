# Source this file to make cargo link statically, as a release does. That needs a static C library.
# A static binary runs on clusters whose C library is older than the builder's.

# Either of these would replace the flag below.
unset RUSTFLAGS CARGO_ENCODED_RUSTFLAGS
# Naming the target keeps the flag away from procedural macros.
export CARGO_BUILD_TARGET=x86_64-unknown-linux-gnu
export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUSTFLAGS='-C target-feature=+crt-static'
