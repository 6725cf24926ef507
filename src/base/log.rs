//! Diagnostic lines on standard error, at the level that `PROOFBOX_LOG` names.

use anyhow::Result;
use tracing::Level;
use tracing::level_filters::LevelFilter;

use crate::base::error::bad_input;

pub const VARIABLE: &str = "PROOFBOX_LOG";

const LEVELS: [Level; 5] = [Level::ERROR, Level::WARN, Level::INFO, Level::DEBUG, Level::TRACE];

/// Starts logging if the variable asks for it. A forked process goes on logging without another call.
pub fn start() -> Result<()> {
    let value = std::env::var_os(VARIABLE).unwrap_or_default();
    if value.is_empty() {
        return Ok(());
    }
    let Some(level) = LEVELS
        .into_iter()
        .find(|level| value.eq_ignore_ascii_case(level.as_str()))
    else {
        return Err(bad_input!(
            "{VARIABLE} is {value:?}; set it to error, warn, info, debug or trace, or unset it"
        ));
    };
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(level)
        .with_writer(std::io::stderr)
        .log_internal_errors(false);
    // This fails only if logging has started already.
    let _ = subscriber.try_init();
    Ok(())
}

/// Returns the level in force, for passing on to another of our processes.
pub fn level() -> Option<&'static str> {
    LevelFilter::current().into_level().map(|level| level.as_str())
}
