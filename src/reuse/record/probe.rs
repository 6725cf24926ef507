//! Recording a probe, such as `git describe`, by its answer rather than by its inputs.

use libc::{STDERR_FILENO, STDOUT_FILENO};

use super::history::{Action, History, Refusal, Start};
use crate::reuse::trace::Probe;
use crate::sandbox::Status;

/// Returns what a probe that has just ended must answer again.
pub fn record(history: &History, start: &Start, status: Status) -> Result<Probe, Refusal> {
    let invocation = &start.invocation;
    let context = start.context()?;
    let refusal = |what: &str| Err(format!("{} {what}", invocation.describe()));
    let mut stdout = Vec::new();
    let mut stderr = Vec::new();
    let actions = history.actions[start.first_action..].iter();
    for (_, action) in actions.filter(|(span, _)| history.is_within(*span, start.span)) {
        match action {
            Action::Printed { file, fd, bytes, .. } => {
                match context.descriptors.find(*file, Some(*fd)).map(|found| found.number) {
                    Some(STDOUT_FILENO) => stdout.extend(bytes),
                    Some(STDERR_FILENO) => stderr.extend(bytes),
                    Some(_) => return refusal("prints elsewhere"),
                    None => {}
                }
            }
            // git refreshes its index, and does so again when it is asked again.
            Action::Wrote { path, .. } if !path.contains("/.git/") => return refusal(&format!("writes {path}")),
            Action::ModifiedOpenFile(file) if context.descriptors.has_output(*file) => {
                return refusal("rewrites its output");
            }
            _ => {}
        }
    }
    Ok(Probe {
        executable: invocation.executable.clone(),
        arguments: invocation.arguments.clone(),
        environment: context.environment.clone(),
        directory: invocation.directory.clone(),
        answer: Probe::digest_of_answer(status, &stdout, &stderr),
    })
}
