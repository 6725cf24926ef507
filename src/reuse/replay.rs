//! Finding a recorded run whose inputs are all unchanged, and repeating its effects.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::process::ExitStatusExt;
use std::rc::Rc;

use super::clock;
use super::context::{self, Context};
use super::file_state::{self, Age, FileState};
use super::hasher::Hasher;
use super::invocation::Invocation;
use super::program::Program;
use super::request::Scope;
use super::trace::{Input, Modified, Probe, Product, Run, Trace};
use crate::base::digest::Digest;
use crate::sandbox::Status;
use crate::sandbox::observer::Tracer;

pub enum Lookup {
    Hit(Hit),
    /// The program has to run, for this reason.
    Miss(String),
    /// The program is too slight to have been recorded, or lies outside the scope.
    Unrecorded,
}

pub struct Hit {
    pub run: Rc<Run>,
    /// The time of modification that each input has now.
    input_times: Vec<i64>,
    /// When the look-up began. No file that was written before the program started is newer.
    began: i64,
}

/// Looks for a run that can stand in for a program which has just been loaded.
pub fn look_up(
    trace: &mut Trace,
    invocation: &Invocation,
    scope: Scope,
    hasher: &mut Hasher,
    tracer: &Tracer,
) -> io::Result<Lookup> {
    let key = invocation.key();
    let began = clock::now();
    let Some(extents) = trace.index.runs.get(&key).cloned() else {
        return Ok(match trace.index.refusals.get(&key) {
            Some(why) => Lookup::Miss(format!("it was not recorded: {why}")),
            None if invocation.program == Program::Driver => Lookup::Miss("the base build has no such command".into()),
            None => Lookup::Unrecorded,
        });
    };
    let context = match Context::of(invocation.pid) {
        Ok(context) => context,
        Err(why) => return Ok(Lookup::Miss(why.to_string())),
    };
    let mut checker = Checker {
        invocation,
        hasher,
        tracer,
        paths: HashMap::new(),
    };
    let mut why = None;
    for extent in extents {
        let run = trace.run(extent)?;
        if run.scope > scope {
            continue;
        }
        if run.context != context.digest(run.scope) {
            why.get_or_insert_with(|| "its environment differs".into());
            continue;
        }
        if run.host.is_some_and(|host| host != context::kind_of_host()) {
            why.get_or_insert_with(|| "it may ask about the kernel or the processor, which differ".into());
            continue;
        }
        match checker.check(&run) {
            Ok(input_times) => {
                return Ok(Lookup::Hit(Hit {
                    run,
                    input_times,
                    began,
                }));
            }
            Err(difference) => why = Some(difference),
        }
    }
    Ok(why.map_or(Lookup::Unrecorded, Lookup::Miss))
}

/// Compares the inputs of runs with the present. Each error says how they differ.
struct Checker<'a> {
    invocation: &'a Invocation,
    hasher: &'a mut Hasher,
    tracer: &'a Tracer,
    /// Each path is read once, however many runs have it as an input.
    paths: HashMap<String, Present>,
}

struct Present {
    state: FileState,
    /// It is hashed only when a run needs that.
    content: Option<Digest>,
}

impl Checker<'_> {
    /// Returns the time of modification of each input.
    fn check(&mut self, run: &Run) -> Result<Vec<i64>, String> {
        let times = run.inputs.iter().map(|input| self.check_input(input));
        let times = times.collect::<Result<Vec<_>, _>>()?;
        check_order(run, &times)?;
        // Probes come last, as they cost the most.
        run.probes.iter().try_for_each(|probe| self.check_probe(probe))?;
        Ok(times)
    }

    /// Returns the path's time of modification.
    fn check_input(&mut self, input: &Input) -> Result<i64, String> {
        let path = &self.invocation.actual_path(&input.path);
        let Present { state, content } = self.paths.entry(path.to_owned()).or_insert_with(|| Present {
            state: FileState::at(path),
            content: None,
        });
        let differs = |how: &str| Err(format!("{path} {how}"));
        match &state.entry {
            now if *now == input.entry => {}
            _ if input.entry.is_absent() => return differs("is new"),
            now if now.is_absent() => return differs("is gone"),
            _ => return differs("has changed"),
        }
        let is_directory = state.entry.is_directory();
        if input.content.is_some() && content.is_none() {
            *content = if is_directory {
                file_state::list(path).map(|listing| Digest::of_json(&listing))
            } else {
                self.hasher.digest(path, state)
            };
        }
        let has_other_size = input.size.is_some_and(|size| size != state.size);
        let has_other_content = input.content.is_some() && input.content != *content;
        if has_other_size || has_other_content {
            return differs(if is_directory {
                "has other entries"
            } else {
                "has changed"
            });
        }
        if input.age.is_some() && input.age != Age::of(state.modified) {
            return differs("has another time");
        }
        Ok(state.modified)
    }

    fn check_probe(&self, probe: &Probe) -> Result<(), String> {
        let ended = self.tracer.run_untraced(
            &probe.executable,
            &probe.arguments,
            &probe.environment,
            &probe.directory,
        );
        let answer = ended.map(|ended| {
            let status = match ended.status.signal() {
                Some(signal) => Status::Signalled(signal),
                None => Status::Exited(ended.status.code().unwrap_or(1)),
            };
            Probe::digest_of_answer(status, &ended.stdout, &ended.stderr)
        });
        match answer {
            Ok(answer) if answer == probe.answer => Ok(()),
            _ => Err(format!("`{}` says something else", probe.arguments.join(" "))),
        }
    }
}

/// Checks that the inputs whose times the run may have compared were written in the same order.
fn check_order(run: &Run, times: &[i64]) -> Result<(), String> {
    let mut previous: Option<(usize, usize)> = None;
    for (rank, equals) in run.order.iter().enumerate() {
        for &input in equals {
            if let Some((previous_rank, previous_input)) = previous
                && previous_rank.cmp(&rank) != times[previous_input].cmp(&times[input])
            {
                let first = &run.inputs[previous_input].path;
                let second = &run.inputs[input].path;
                return Err(format!("{first} and {second} were written in another order"));
            }
            previous = Some((rank, input));
        }
    }
    Ok(())
}

impl Hit {
    /// Makes the run's changes, and has the process print the run's text and exit.
    pub fn replay(&self, trace: &Trace, invocation: &Invocation, tracer: &mut Tracer) -> io::Result<()> {
        self.remove_files(invocation)?;
        for change in &self.run.changes {
            if let Some(product) = &change.product {
                create(&invocation.actual_path(&change.path), product, trace)?;
            }
        }
        self.set_times(invocation)?;
        let printed = self.run.printed.iter().map(|&(fd, text)| Ok((fd, trace.read(text)?)));
        tracer.stand_in(invocation.pid, printed.collect::<io::Result<_>>()?, self.run.exit_code)
    }

    fn remove_files(&self, invocation: &Invocation) -> io::Result<()> {
        let removals = self.run.changes.iter().filter(|change| change.removes);
        let paths: BTreeSet<String> = removals.map(|change| invocation.actual_path(&change.path)).collect();
        // In reverse order, a directory comes after what it holds.
        for path in paths.into_iter().rev() {
            std::fs::remove_file(&path).or_else(|_| std::fs::remove_dir(&path))?;
        }
        Ok(())
    }

    /// Gives the products their times, and waits until any later file will be newer.
    fn set_times(&self, invocation: &Invocation) -> io::Result<()> {
        let mut newest = 0;
        for change in self.run.changes.iter().filter(|change| change.product.is_some()) {
            let time = match change.modified {
                Modified::DuringRun(_) if !clock::files_keep_our_time() => continue,
                Modified::DuringRun(rank) => {
                    let time = self.began + rank as i64;
                    newest = newest.max(time);
                    time
                }
                Modified::LikeInput(input) => self.input_times[input],
                Modified::Old(time) => time,
            };
            clock::set_modified(&invocation.actual_path(&change.path), time)?;
        }
        clock::wait_past(newest)
    }
}

fn create(path: &str, product: &Product, trace: &Trace) -> io::Result<()> {
    match product {
        Product::Link(target) => std::os::unix::fs::symlink(target, path),
        Product::Directory { mode } => {
            std::fs::create_dir_all(path)?;
            std::fs::set_permissions(path, PermissionsExt::from_mode(*mode))
        }
        Product::File { mode, content } => {
            let mut file = std::fs::File::options()
                .write(true)
                .create(true)
                .truncate(true)
                .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
                .open(path)?;
            file.write_all(&trace.read(*content)?)?;
            file.set_permissions(PermissionsExt::from_mode(*mode))
        }
    }
}
