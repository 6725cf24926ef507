//! Following a candidate's build from program to program, and replaying each that can be.

use std::io;

use super::facts::Hasher;
use super::invocation::Invocation;
use super::record::Record;
use super::{DIRECTORY, Findings, Request, Scope, TESTS_BEGIN, replay};
use crate::sandbox::trace::{Event, Tracer};

pub fn run(tracer: &mut Tracer, request: Request) -> io::Result<Findings> {
    let mut record = Record::open(DIRECTORY)?;
    let (mut scope, mut hasher, mut findings) = (request.scope, Hasher::default(), Findings::default());
    while let Some(event) = tracer.next()? {
        let Event::Executed(pid) = event else { continue };
        let invocation = Invocation::of(pid).ok();
        if invocation
            .as_ref()
            .and_then(|new| new.arguments.last())
            .is_some_and(|last| last == TESTS_BEGIN)
        {
            scope = request.in_tests;
        }
        let Some(invocation) = invocation.filter(|_| scope != Scope::Nothing) else {
            tracer.release(pid);
            continue;
        };
        match replay::find(&mut record, (pid, &invocation), scope, &mut hasher, tracer)? {
            Ok(hit) => {
                hit.stand_in(&record, (pid, &invocation), tracer)?;
                findings.hit(&hit.run);
                continue;
            }
            Err(Some(why)) => findings.miss(&invocation, why),
            Err(None) => {}
        }
        // Whatever is not followed, the project's own programs above all, runs untraced.
        if invocation.is_followed() {
            tracer.resume(pid)?
        } else {
            tracer.release(pid)
        }
    }
    Ok(findings)
}
