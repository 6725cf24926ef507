//! Builds, tests and grades patches to C projects in Linux sandboxes, without Docker or root.
//!
//! The supported interfaces are the command line and its JSON results; the library's only entry is [`main`].

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("proofbox and its root filesystems are for x86-64 Linux only");

// A module uses only those above it, which scripts/check-layers enforces. The blank lines keep rustfmt from sorting.
mod base;

mod tree;

#[allow(unsafe_code)]
mod sandbox;

mod store;

mod debian;

mod oci;

mod rootfs;

mod source;

mod testlog;

mod harness;

mod dataset;

mod benchmark;

mod recipe;

mod reuse;

mod environment;

mod verdict;

mod grade;

mod batch;

mod workspace;

mod report;

mod author;

mod server;

mod docker;

mod cli;

/// Runs the `proofbox` command with this process's arguments.
///
/// Call it first, before any thread starts: sandboxes are set up by a re-executed copy of the calling program.
pub fn main() -> std::process::ExitCode {
    sandbox::become_helper_if_asked(reuse::observe);
    #[cfg(target_feature = "crt-static")]
    sandbox::use_built_in_name_services();
    cli::main()
}
