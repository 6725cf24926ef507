//! Making a run of the trace from a command's summary: its inputs as they were before it, and what it left.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;

use super::history::{History, Learnt, Refusal, Start};
use super::paths::parent;
use super::summary::{PathUse, Summary, changed_while_running};
use crate::base::digest::Digest;
use crate::base::text::last_part;
use crate::reuse::context;
use crate::reuse::file_state::{Age, Entry, FileState};
use crate::reuse::hasher::Hasher;
use crate::reuse::invocation::Invocation;
use crate::reuse::request::Scope;
use crate::reuse::trace::{Change, Input, Modified, Product, Run, Writer};

const SYSTEM_DIRECTORIES: [&str; 3] = ["/usr", "/lib", "/etc"];
/// The prefix of gcc's temporary files.
const TEMPORARY_FILES: &str = "/tmp/cc";

/// A command that can be recorded, and whose products are not stored yet.
pub struct Draft<'a> {
    invocation: &'a Invocation,
    scope: Scope,
    context: Digest,
    summary: Summary<'a>,
    inputs: Vec<TimedInput>,
    outputs: Vec<Output<'a>>,
    /// The time of each output.
    output_times: Vec<Modified>,
}

struct TimedInput {
    input: Input,
    /// Its time of modification, if the command may have noticed that.
    time: Option<i64>,
}

/// A path that a command has changed.
struct Output<'a> {
    path: &'a str,
    /// What was there must be removed first.
    removes: bool,
    now: FileState,
}

impl<'a> Draft<'a> {
    /// Works out the inputs and outputs of a command that has just ended, or says why it cannot be recorded.
    pub fn of(history: &'a History, start: &'a Start, scope: Scope, hasher: &mut Hasher) -> Result<Self, Refusal> {
        let context = start.context()?;
        let mut summary = Summary::of(history, start, &context.descriptors)?;
        if summary.ran_non_compiler && scope == Scope::Compilers {
            return Err("only compilers are recorded in this step".into());
        }
        let scope = if summary.ran_non_compiler {
            scope
        } else {
            Scope::Compilers
        };
        summary.check_for_races(&context.descriptors)?;
        let outputs = find_outputs(&mut summary, hasher)?;
        let inputs = find_inputs(&summary)?;
        Ok(Self {
            invocation: &start.invocation,
            scope,
            context: context.digest(scope),
            output_times: output_times(&outputs, &inputs, start.time)?,
            summary,
            inputs,
            outputs,
        })
    }

    /// Stores the products and the printed text. The caller still has to fill in the runs inside this one, and its cost.
    pub fn store(self, exit_code: i32, hasher: &mut Hasher, writer: &mut Writer) -> io::Result<Run> {
        let mut changes = Vec::new();
        for (output, &modified) in self.outputs.iter().zip(&self.output_times) {
            changes.push(Change {
                path: self.invocation.path_in_trace(output.path),
                removes: output.removes,
                product: store_product(output, hasher, writer)?,
                modified,
            });
        }
        let mut printed = Vec::new();
        for (fd, text) in &self.summary.printed {
            printed.push((*fd, writer.store(text)?));
        }
        let order = self.order_of_inputs();
        let in_trace = |TimedInput { input, .. }| Input {
            path: self.invocation.path_in_trace(&input.path),
            ..input
        };
        Ok(Run {
            scope: self.scope,
            context: self.context,
            host: self.summary.asked_about_the_host.then(context::kind_of_host),
            exit_code,
            inputs: self.inputs.into_iter().map(in_trace).collect(),
            order,
            probes: self.summary.probes,
            changes,
            printed,
            inner: Vec::new(),
            compiler_runs: 0,
            cpu_seconds: 0.0,
        })
    }

    /// Groups the fresh inputs whose order matters by their times, oldest first.
    fn order_of_inputs(&self) -> Vec<Vec<usize>> {
        // Which of several equally old inputs a time was copied from is not known, so they must stay equal.
        let mut copied_times = HashSet::new();
        for modified in &self.output_times {
            if let Modified::LikeInput(place) = *modified {
                copied_times.insert(self.inputs[place].time);
            }
        }
        let mut by_time = BTreeMap::<_, Vec<usize>>::new();
        for (place, TimedInput { input, time }) in self.inputs.iter().enumerate() {
            let is_compared = self.summary.paths[input.path.as_str()].learnt.contains(Learnt::ORDER);
            if input.age == Some(Age::Fresh) && (is_compared || copied_times.contains(time)) {
                by_time.entry(*time).or_default().push(place);
            }
        }
        by_time.into_values().collect()
    }
}

/// Inspects every path once more, to see what the command has left and that no input has changed.
fn find_outputs<'a>(summary: &mut Summary<'a>, hasher: &mut Hasher) -> Result<Vec<Output<'a>>, Refusal> {
    let mut outputs = Vec::new();
    for (&path, used) in &mut summary.paths {
        let now = FileState::at(path);
        if !used.is_written && !is_unchanged(path, used, &now, hasher) {
            return Err(changed_while_running(path));
        }
        if used.is_written || used.has_changed_entries {
            outputs.extend(as_output(path, used, now, hasher)?);
        }
    }
    // Some file systems list a directory in the order that its entries were made.
    outputs.sort_by_key(|output| (summary.paths[output.path].creation_rank, output.path));
    // A replay prints last.
    for Output { path, now, .. } in &outputs {
        if now.entry.is_file() && summary.printed_at.values().any(|&printed| now.modified > printed) {
            return Err(format!("it writes {path} after the file that it prints to"));
        }
    }
    Ok(outputs)
}

fn is_unchanged(path: &str, used: &PathUse, now: &FileState, hasher: &mut Hasher) -> bool {
    let time_matters = used.learnt.contains(Learnt::AGE) && !used.has_changed_entries;
    used.before.is_same_as(now)
        && (!time_matters || now.modified == used.before.modified)
        && (used.content.is_none() || hasher.digest(path, now) == used.content)
}

/// Returns the output at a path that the command wrote to, unless the path is in the end as it was.
fn as_output<'a>(
    path: &'a str,
    used: &mut PathUse,
    now: FileState,
    hasher: &mut Hasher,
) -> Result<Option<Output<'a>>, Refusal> {
    let is_same = used.before.is_same_as(&now);
    if is_same && now.entry.is_absent() {
        return Ok(None);
    }
    if is_same && now.entry.is_file() && now.id == used.before.id {
        // It was opened for writing and left alone. With another content or time, it might not have been.
        let content = hasher.digest(path, &now);
        if content.is_none() || (used.content.is_some() && used.content != content) {
            return Err(format!("{path} changed, and its time did not"));
        }
        used.content = content;
        used.learnt |= Learnt::ORDER;
        return Ok(None);
    }
    if now.entry == Entry::Unpredictable || now.entry.has_hard_links() {
        return Err(format!("it leaves {path}, which is not a plain file"));
    }
    let removes = match used.before.entry {
        Entry::Absent => false,
        Entry::Directory { .. } => !now.entry.is_directory(),
        Entry::File { .. } => !now.entry.is_file() || used.is_removed,
        Entry::Link(_) | Entry::Unpredictable => true,
    };
    Ok(Some(Output { path, removes, now }))
}

fn find_inputs(summary: &Summary) -> Result<Vec<TimedInput>, Refusal> {
    let mut paths: Vec<&str> = summary
        .paths
        .keys()
        .copied()
        .filter(|path| is_input(summary, path))
        .collect();
    // The project's own files come first. They are what differs, so a miss is found at once.
    paths.sort_by_key(|&path| (SYSTEM_DIRECTORIES.iter().any(|dir| path.starts_with(dir)), path));
    let mut written_in = HashMap::<&str, Vec<&str>>::new();
    for (&path, _) in summary.paths.iter().filter(|(_, used)| used.is_written) {
        written_in.entry(parent(path)).or_default().push(path);
    }
    let mut inputs = Vec::new();
    for path in paths {
        let used = &summary.paths[path];
        let mut time = None;
        let mut input = Input {
            path: path.to_owned(),
            entry: used.before.entry.clone(),
            size: None,
            content: used.content,
            age: None,
        };
        if used.learnt.contains(Learnt::SIZE) {
            input.size = Some(used.before.size);
        }
        if used.learnt.contains(Learnt::AGE) {
            time = Some(used.before.modified);
            input.age = Some(Age::of(used.before.modified).ok_or_else(|| format!("{path} is from the future"))?);
        }
        if input.entry.is_directory() {
            input.content = listing_before(summary, path, written_in.get(path).map_or(&[], Vec::as_slice))?;
        }
        inputs.push(TimedInput { input, time });
    }
    Ok(inputs)
}

fn is_input(summary: &Summary, path: &str) -> bool {
    let used = &summary.paths[path];
    let directory = summary.paths.get(parent(path));
    let is_in_new_directory = directory.is_some_and(|directory| !directory.before.entry.is_directory());
    // The next run's temporary files will have other names.
    let is_temporary = used.is_written
        && used.before.entry.is_absent()
        && path.starts_with(TEMPORARY_FILES)
        && FileState::at(path).entry.is_absent();
    !is_in_new_directory && !is_temporary
}

/// Returns the digest of a listed directory as it was before the command changed the paths `written` in it.
fn listing_before(summary: &Summary, directory: &str, written: &[&str]) -> Result<Option<Digest>, Refusal> {
    let mut digest = None;
    for &listing in &summary.paths[directory].listings {
        let mut listing = listing.clone();
        for path in written {
            let name = last_part(path);
            match summary.paths[path].before.entry.kind() {
                Some(kind) => listing.insert(name.to_owned(), kind),
                None => listing.remove(name),
            };
        }
        let new = Digest::of_json(&listing);
        if digest.replace(new).is_some_and(|earlier| earlier != new) {
            return Err(changed_while_running(directory));
        }
    }
    Ok(digest)
}

/// Describes each output's time of modification in terms that hold for a later run too.
fn output_times(outputs: &[Output], inputs: &[TimedInput], began: i64) -> Result<Vec<Modified>, Refusal> {
    let times = outputs.iter().map(|output| output.now.modified);
    let mut new_times: Vec<i64> = times.filter(|&time| time >= began).collect();
    new_times.sort_unstable();
    new_times.dedup();
    let input_with_time: HashMap<Option<i64>, usize> = inputs.iter().map(|input| input.time).zip(0..).collect();
    let describe = |Output { path, now, .. }: &Output| {
        let modified = match Age::of(now.modified) {
            Some(Age::Fresh) => match new_times.binary_search(&now.modified) {
                Ok(rank) => Some(Modified::DuringRun(rank + 1)),
                Err(_) => input_with_time
                    .get(&Some(now.modified))
                    .copied()
                    .map(Modified::LikeInput),
            },
            Some(Age::Old(time)) if !now.entry.is_directory() => Some(Modified::Old(time)),
            _ => None,
        };
        modified.ok_or_else(|| format!("the time that it gives {path} cannot be told from its inputs"))
    };
    outputs.iter().map(describe).collect()
}

fn store_product(output: &Output, hasher: &mut Hasher, writer: &mut Writer) -> io::Result<Option<Product>> {
    Ok(match &output.now.entry {
        Entry::Absent | Entry::Unpredictable => None,
        Entry::Link(target) => Some(Product::Link(target.clone())),
        &Entry::Directory { mode } => Some(Product::Directory { mode }),
        &Entry::File { mode, .. } => {
            let digest = hasher.digest(output.path, &output.now).ok_or(io::ErrorKind::NotFound)?;
            let content = writer.store_file(output.path, digest)?;
            Some(Product::File { mode, content })
        }
    })
}
