//! What a program starts with besides its arguments: variables, descriptors and the state of its process.

use super::descriptors::Descriptors;
use super::invocation::{autoreconf_folder, proc_words};
use super::process_state::ProcessState;
use super::request::Scope;
use crate::base::digest::Digest;
use crate::sandbox::host;
use crate::sandbox::observer::Pid;

/// Prefixes of the variables that GCC, binutils or the C library read. Others, such as make's, cannot matter to them.
#[rustfmt::skip]
const COMPILER_VARIABLES: &[&str] = &[
    "PATH=", "PWD=", "TMP", "TEMP", "LANG", "LC_", "LOCPATH", "NLSPATH", "GCONV_", "OUTPUT_CHARSET", "TZ", "TERM", "COLUMNS",
    "COLORTERM", "GCC", "COLLECT_", "COMPILER_PATH", "LIBRARY_PATH", "LPATH", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH",
    "OBJC", "CXX_MODULE", "DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES", "SOURCE_DATE_EPOCH", "BUILD_PATH_PREFIX_MAP",
    "BINUTILS_ROOT", "OFFLOAD_", "DEB_", "LD_", "LDEMULATION", "GNUTARGET", "POSIXLY_CORRECT", "MALLOC_", "GLIBC_",
];

/// Why a program has no context that could be compared.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum NoContext {
    #[error("its environment cannot be read")]
    Unreadable,
    #[error("it was given input to read")]
    HasInput,
}

pub struct Context {
    pub environment: Vec<String>,
    pub descriptors: Descriptors,
    /// The digest of the whole context.
    for_commands: Digest,
    /// The digest of the part that GCC and binutils can notice.
    for_compilers: Digest,
}

impl Context {
    pub fn of(pid: Pid) -> Result<Self, NoContext> {
        let environment = proc_words(pid, "environ").map_err(|_| NoContext::Unreadable)?;
        let jobserver = jobserver(&environment).unwrap_or_default();
        let jobserver_pipe: Vec<i32> = jobserver.split(',').flat_map(str::parse).collect();
        let descriptors = Descriptors::of(pid, &jobserver_pipe).ok_or(NoContext::HasInput)?;
        let state = ProcessState::of(pid).ok_or(NoContext::Unreadable)?;
        let shapes = descriptors.shapes();

        let mut variables = normalised(&environment, jobserver);
        let for_commands = Digest::of_json(&(&state, &shapes, &variables));
        // A preloaded library may read any variable.
        let preloads = |pair: &String| pair.starts_with("LD_PRELOAD=") || pair.starts_with("LD_AUDIT=");
        if !variables.iter().any(preloads) {
            variables.retain(|pair| COMPILER_VARIABLES.iter().any(|name| pair.starts_with(name)));
        }
        Ok(Self {
            environment,
            descriptors,
            for_commands,
            for_compilers: Digest::of_json(&(&state, &shapes, &variables)),
        })
    }

    /// Returns the digest of all that can matter to a run of this scope.
    pub fn digest(&self, scope: Scope) -> Digest {
        if scope == Scope::Compilers {
            self.for_compilers
        } else {
            self.for_commands
        }
    }
}

/// Returns the digest of the kernel's release and the processor's model and features.
pub fn kind_of_host() -> Digest {
    Digest::of(host::kind().as_bytes())
}

/// Returns how make hands out job tokens: through two descriptors such as `3,4`, or through `fifo:PATH`.
fn jobserver(environment: &[String]) -> Option<&str> {
    let flags = environment.iter().find(|pair| pair.starts_with("MAKEFLAGS="))?;
    flags.split(' ').find_map(|word| word.strip_prefix("--jobserver-auth="))
}

/// Removes what differs between equal builds. Shells pass variables on in no fixed order, make 4.4 names its
/// FIFO after its pid, and autoreconf's folder has a random name.
fn normalised(environment: &[String], jobserver: &str) -> Vec<String> {
    let mut variables = environment.to_vec();
    let fifo = jobserver.starts_with("fifo:").then_some(jobserver);
    for name in fifo.into_iter().chain(autoreconf_folder(environment)) {
        variables.iter_mut().for_each(|pair| *pair = pair.replace(name, "\0"));
    }
    variables.sort_by(|a, b| a.split('=').next().cmp(&b.split('=').next()));
    variables
}
