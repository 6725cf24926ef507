//! Finding a recorded run whose inputs are all unchanged, and standing in for it.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::rc::Rc;

use super::facts::{self, Age, Entry, Fact, Hasher, Seen};
use super::invocation::{Context, Invocation};
use super::program::Program;
use super::record::{Change, Probe, Product, Record, Run, Stamp};
use super::{Scope, clock};
use crate::base::digest::Digest;
use crate::sandbox::Status;
use crate::sandbox::trace::Tracer;

pub struct Hit {
    pub run: Rc<Run>,
    /// Each fact's time of modification.
    times: Vec<i64>,
    /// When the process was found stopped: whatever it follows from is no newer.
    began: i64,
}

/// Why a program has to run, unless it is too slight to have been recorded.
pub type Miss = Option<String>;

pub fn what_was_said(status: Status, output: &[u8], errors: &[u8]) -> Digest {
    Digest::of_json(&(status, Digest::of(output), Digest::of(errors)))
}

/// The present state of the inputs, each looked at once however many runs ask.
struct Checker<'a> {
    invocation: &'a Invocation,
    hasher: &'a mut Hasher,
    seen: HashMap<String, (Seen, Option<Digest>)>,
}

pub fn find(
    record: &mut Record,
    (pid, invocation): (i32, &Invocation),
    scope: Scope,
    hasher: &mut Hasher,
    tracer: &Tracer,
) -> io::Result<Result<Hit, Miss>> {
    let (key, began) = (invocation.key(), clock::now());
    let Some(extents) = record.index.runs.get(&key).cloned() else {
        let refusal = record
            .index
            .refusals
            .get(&key)
            .map(|why| format!("it was not recorded: {why}"));
        let is_new = || (invocation.program == Program::Driver).then(|| "the base build has no such command".into());
        return Ok(Err(refusal.or_else(is_new)));
    };
    let context = match Context::of(pid) {
        Ok(context) => context,
        Err(why) => return Ok(Err(Some(why.into()))),
    };
    let mut checker = Checker {
        invocation,
        hasher,
        seen: HashMap::new(),
    };
    let mut why = None;
    for extent in extents {
        let run = record.run(extent)?;
        if run.scope > scope {
            continue;
        }
        if run.context
            != if run.scope == Scope::Compilers {
                context.for_compilers
            } else {
                context.whole
            }
        {
            why.get_or_insert_with(|| "its environment differs".into());
            continue;
        }
        // Probes come last, as they cost the most.
        let ask = |times| {
            run.probes
                .iter()
                .try_for_each(|probe| ask_again(probe, tracer))
                .map(|()| times)
        };
        match checker.check(&run).and_then(ask) {
            Ok(times) => return Ok(Ok(Hit { run, times, began })),
            Err(difference) => why = Some(difference),
        }
    }
    Ok(Err(why))
}

impl Checker<'_> {
    fn check(&mut self, run: &Run) -> Result<Vec<i64>, String> {
        let times = run
            .facts
            .iter()
            .map(|fact| self.holds(fact))
            .collect::<Result<Vec<_>, _>>()?;
        let ranked: Vec<(usize, usize)> = run
            .order
            .iter()
            .enumerate()
            .flat_map(|(rank, equals)| equals.iter().map(move |&at| (rank, at)))
            .collect();
        match ranked
            .windows(2)
            .find(|pair| pair[0].0.cmp(&pair[1].0) != times[pair[0].1].cmp(&times[pair[1].1]))
        {
            Some(&[(_, a), (_, b)]) => Err(format!(
                "{} and {} were written in another order",
                run.facts[a].path, run.facts[b].path
            )),
            _ => Ok(times),
        }
    }

    /// The path's time of modification, or how it differs.
    fn holds(&mut self, fact: &Fact) -> Result<i64, String> {
        let path = self.invocation.specialise(&fact.path);
        let (seen, content) = self
            .seen
            .entry(path.to_owned())
            .or_insert_with(|| (Seen::at(path), None));
        let differs = |how: &str| Err(format!("{path} {how}"));
        match (&fact.entry, &seen.entry) {
            (before, now) if before == now => {}
            (Entry::Absent, _) => return differs("is new"),
            (_, Entry::Absent) => return differs("is gone"),
            _ => return differs("has changed"),
        }
        if fact.content.is_some() && content.is_none() {
            *content = match seen.entry.is_directory() {
                true => facts::names(path).map(|names| Digest::of_json(&names)),
                false => self.hasher.content(path, seen),
            };
        }
        if fact.size.is_some_and(|size| size != seen.size) || (fact.content.is_some() && fact.content != *content) {
            return differs(if seen.entry.is_directory() {
                "has other entries"
            } else {
                "has changed"
            });
        }
        if fact.age.is_some() && fact.age != Age::of(seen.modified) {
            return differs("has another time");
        }
        Ok(seen.modified)
    }
}

fn ask_again(probe: &Probe, tracer: &Tracer) -> Result<(), String> {
    match tracer.run_aside(
        &probe.executable,
        &probe.arguments,
        &probe.environment,
        &probe.directory,
    ) {
        Ok((status, output, errors)) if what_was_said(status, &output, &errors) == probe.said => Ok(()),
        _ => Err(format!("`{}` says something else", probe.arguments.join(" "))),
    }
}

impl Hit {
    /// Makes the run's changes, and has the process print its text and exit.
    pub fn stand_in(
        &self,
        record: &Record,
        (pid, invocation): (i32, &Invocation),
        tracer: &mut Tracer,
    ) -> io::Result<()> {
        let changes = || {
            self.run
                .changes
                .iter()
                .map(|change| (invocation.specialise(&change.path), change))
        };
        let removed: BTreeSet<&str> = changes()
            .filter(|(_, change)| change.removes)
            .map(|(path, _)| path)
            .collect();
        // A directory goes after what it holds.
        for path in removed.into_iter().rev() {
            std::fs::remove_file(path).or_else(|_| std::fs::remove_dir(path))?;
        }
        changes().try_for_each(|(path, change)| produce(record, path, change))?;
        let mut newest = 0;
        for (path, change) in changes() {
            let time = match change.product {
                Some((_, Stamp::New(rank))) if clock::files_keep_our_time() => {
                    newest = newest.max(self.began + rank as i64);
                    self.began + rank as i64
                }
                Some((_, Stamp::Like(input))) => self.times[input],
                Some((_, Stamp::Old(time))) => time,
                _ => continue,
            };
            clock::set_modified(path, time)?;
        }
        clock::wait_past(newest)?;
        let printed = self.run.printed.iter().map(|&(fd, text)| Ok((fd, record.read(text)?)));
        tracer.stand_in(pid, printed.collect::<io::Result<_>>()?, self.run.exit_code)
    }
}

fn produce(record: &Record, path: &str, change: &Change) -> io::Result<()> {
    match &change.product {
        None => Ok(()),
        Some((Product::Link(target), _)) => std::os::unix::fs::symlink(target, path),
        Some((Product::Directory { mode }, _)) => {
            std::fs::DirBuilder::new().recursive(true).create(path)?;
            std::fs::set_permissions(path, PermissionsExt::from_mode(*mode))
        }
        Some((Product::File { mode, content }, _)) => {
            let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
            let mut file = std::fs::File::options()
                .write(true)
                .create(true)
                .truncate(true)
                .custom_flags(flags)
                .open(path)?;
            file.write_all(&record.read(*content)?)?;
            file.set_permissions(PermissionsExt::from_mode(*mode))
        }
    }
}
