//! The script that other programs run as `docker`.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::Result;

use crate::base::error::bad_input;
use crate::base::text::{replace_file, shell_quote};
use crate::store::Store;

const HEADING: &str = "#!/bin/sh\n# Written by proofbox: a stand-in for docker that starts workspaces.\n";

/// Refuses a path that holds anything but an earlier launcher.
pub fn check_replaceable(path: &Path) -> Result<()> {
    if std::fs::read(path).is_ok_and(|text| !text.starts_with(HEADING.as_bytes())) {
        return Err(bad_input!(
            "{}: is no stand-in, and would be lost; choose another -o",
            path.display()
        ));
    }
    Ok(())
}

/// Writes a script that runs this program in this directory with `arguments`, followed by the directory that the script
/// was called in, and by docker's command line.
pub fn write_launcher(path: &Path, store: &Store, arguments: &[OsString]) -> Result<()> {
    let directory = quote(std::env::current_dir()?)?;
    let program = quote(std::env::current_exe()?)?;
    let arguments = arguments.iter().map(quote).collect::<Result<Vec<_>>>()?.join(" ");
    let [store, scratch] = store.places().map(quote);
    let places = format!("PROOFBOX_STORE={} PROOFBOX_SCRATCH={}", store?, scratch?);
    let call = r#"--called-in="$OLDPWD" -- docker "$@""#;
    let script = format!("{HEADING}cd {directory} || exit 125\n{places} exec {program} {arguments} {call}\n");
    replace_file(path, script.as_bytes()).map_err(|error| bad_input!("{error}; choose another -o"))?;
    Ok(fs_err::set_permissions(path, PermissionsExt::from_mode(0o700))?)
}

fn quote(word: impl AsRef<Path>) -> Result<String> {
    let word = word.as_ref();
    let text = word.to_str().ok_or_else(|| bad_input!("{word:?}: is not UTF-8"))?;
    Ok(shell_quote(text))
}
