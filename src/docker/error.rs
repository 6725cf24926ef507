//! The errors whose wording Docker's clients search for.

/// Its messages are printed as they are.
#[derive(Debug, thiserror::Error)]
pub enum DockerError {
    #[error("Error response from daemon: No such container: {0}")]
    NoSuchContainer(String),
    #[error("Error response from daemon: No such image: {0}")]
    NoSuchImage(String),
    #[error("Error: No such object: {0}")]
    NoSuchObject(String),
    #[error("Error response from daemon: container {0} is not running")]
    NotRunning(String),
    #[error("Error response from daemon: exec: {0:?}: executable file not found in $PATH")]
    ProgramNotFound(String),
    #[error("Error response from daemon: {0}")]
    Other(String),
}

/// Returns a [`DockerError::Other`] with a formatted message.
macro_rules! daemon_error {
    ($($arg:tt)*) => {
        anyhow::Error::new($crate::docker::DockerError::Other(format!($($arg)*)))
    };
}
pub(crate) use daemon_error;
