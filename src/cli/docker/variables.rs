//! The variables that `--env` and `--env-file` set.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;

use crate::base::error::bad_input;
use crate::base::text::read_settings;
use crate::cli::flags::variables;
use crate::docker::command_line::run::Process;

/// Returns the variables of the files, and then those of the flags, which so win.
pub fn environment_of(process: &Process) -> Result<Vec<(OsString, OsString)>> {
    let mut settings = Vec::new();
    for path in &process.env_file {
        settings.extend(read_file(path)?);
    }
    settings.extend(process.env.iter().cloned());
    Ok(variables(&settings))
}

/// Reads lines of `NAME[=VALUE]`. As in Docker, quotes and trailing spaces belong to the value.
fn read_file(path: &Path) -> Result<Vec<OsString>> {
    let mut settings = Vec::new();
    let text = read_settings(path)?;
    for (number, line) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
        let line = line.trim_start();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let name = line.split('=').next().unwrap_or_default();
        if name.is_empty() || name.contains(char::is_whitespace) || line.contains('\0') {
            return Err(bad_input!(
                "{}:{number}: write it NAME=VALUE, with no space in the name",
                path.display()
            ));
        }
        settings.push(line.into());
    }
    Ok(settings)
}
