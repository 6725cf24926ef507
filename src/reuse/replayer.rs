//! Following a candidate's build, and standing in for each compiler run whose recorded inputs are unchanged.

use std::collections::HashMap;
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};

use super::TESTS_BEGIN;
use super::facts::Asker;
use super::invocation::{Invocation, Program};
use super::record::{Record, Run};
use crate::sandbox::trace::{Event, Tracer};

pub fn run(tracer: &mut Tracer) -> io::Result<u64> {
    let record = Record::open()?;
    let mut asker = Asker::default();
    let (mut replayed, mut building) = (0, true);
    while let Some(event) = tracer.next()? {
        let Event::Executed(pid) = event else { continue };
        let invocation = Invocation::of(pid).ok();
        building &= invocation.as_ref().is_none_or(|new| new.arguments.last().is_none_or(|last| last != TESTS_BEGIN));
        let Some(invocation) = invocation.filter(|_| building) else {
            tracer.release(pid);
            continue;
        };
        match find(&record, &invocation, pid, &mut asker) {
            Some(run) => {
                apply(&record, run, &invocation)?;
                let printed =
                    run.printed.iter().map(|&(fd, span)| Ok((fd, record.read(span)?))).collect::<io::Result<_>>()?;
                tracer.stand_in(pid, printed, 0)?;
                replayed += 1;
            }
            None if invocation.program == Program::BuildTool => tracer.resume(pid)?,
            None if invocation.program == Program::Driver && invocation.has_several_products() => tracer.resume(pid)?,
            // Whatever else runs, the project's own programs above all, runs untraced.
            None => tracer.release(pid),
        }
    }
    Ok(replayed)
}

fn find<'a>(record: &'a Record, invocation: &Invocation, pid: i32, asker: &mut Asker) -> Option<&'a Run> {
    // configure compiles hundreds of different files with one command line; each question is asked once for them all.
    let mut answers = HashMap::new();
    record.index.runs.get(&invocation.key(pid)?)?.iter().find(|run| {
        run.facts.iter().all(|&number| {
            record.index.facts.get(number).is_some_and(|fact| {
                let ask = || asker.ask(fact.question, invocation.specialise(&fact.path));
                *answers.entry((fact.question, &fact.path)).or_insert_with(ask) == fact.answer
            })
        })
    })
}

fn apply(record: &Record, run: &Run, invocation: &Invocation) -> io::Result<()> {
    for change in &run.changes {
        let path = invocation.specialise(&change.path);
        if change.unlinked {
            let _ = std::fs::remove_file(path);
        }
        if let Some((mode, content)) = change.file {
            let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
            let mut file =
                std::fs::File::options().write(true).create(true).truncate(true).custom_flags(flags).open(path)?;
            file.write_all(&record.read(content)?)?;
            file.set_permissions(PermissionsExt::from_mode(mode))?;
        }
    }
    Ok(())
}
