//! From a command's stretch of the history to its run: the inputs as they were before it, and what it left.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;

use super::Scope;
use super::facts::{Age, Depth, Entry, Fact, Hasher, Identity, Names, Seen};
use super::history::{Deed, History, SpanId, Start};
use super::invocation::Context;
use super::paths::parent;
use super::record::{Change, Probe, Product, Run, Stamp, Writer};
use super::replay::what_was_said;
use crate::base::digest::Digest;
use crate::sandbox::Status;

/// What a command did with one path.
struct Touch<'a> {
    before: Seen,
    content: Option<Digest>,
    depth: Depth,
    listings: Vec<&'a Names>,
    is_written: bool,
    is_removed: bool,
    is_stirred: bool,
    /// How many entries the command had made when it last made this one.
    birth: usize,
}

#[derive(Default)]
struct Summary<'a> {
    touches: HashMap<&'a str, Touch<'a>>,
    printed: Vec<(i32, Vec<u8>)>,
    /// When each file that it was given open was last printed to.
    printed_at: HashMap<Identity, i64>,
    births: usize,
    probes: Vec<Probe>,
    has_left_the_toolchain: bool,
    written_by_others: HashSet<&'a str>,
    printed_to_by_others: HashSet<Identity>,
    seen_by_probes: HashSet<&'a str>,
    listed_by_probes: HashSet<&'a str>,
}

/// The outer error is a fault in writing the record; the inner says why the command cannot be recorded.
pub fn run(
    history: &mut History,
    (span, start): (SpanId, &Start),
    scope: Scope,
    writer: &mut Writer,
) -> io::Result<Result<Run, String>> {
    let mut hasher = std::mem::take(&mut history.hasher);
    let distilled = start
        .context
        .as_ref()
        .map_err(|why| why.to_string())
        .and_then(|context| {
            let mut summary = Summary::of(history, span, start.position, context)?;
            if summary.has_left_the_toolchain && scope == Scope::Compilers {
                return Err("only compilers are recorded in this step".into());
            }
            summary.check_solitude(context)?;
            let left = summary.settle(&mut hasher)?;
            let (facts, times) = summary.facts()?;
            let stamps = stamps(&left, &times, start.time)?;
            Ok((context, summary, left, facts, times, stamps))
        });
    let run = match distilled {
        Err(why) => Ok(Err(why)),
        Ok((context, summary, left, mut facts, times, stamps)) => (|| {
            let mut changes = Vec::new();
            for (&(path, removes, ref now), &stamp) in left.iter().zip(&stamps) {
                let product = product(path, now, &mut hasher, writer)?.map(|product| (product, stamp));
                changes.push(Change {
                    path: start.invocation.generalise(path),
                    removes,
                    product,
                });
            }
            let order = order(&summary, &facts, &times, &stamps);
            facts
                .iter_mut()
                .for_each(|fact| fact.path = start.invocation.generalise(&fact.path));
            let printed = summary.printed.iter().map(|(fd, text)| Ok((*fd, writer.keep(text)?)));
            let is_compiler = !summary.has_left_the_toolchain;
            Ok(Ok(Run {
                scope: if is_compiler { Scope::Compilers } else { scope },
                context: if is_compiler {
                    context.for_compilers
                } else {
                    context.whole
                },
                printed: printed.collect::<io::Result<_>>()?,
                facts,
                order,
                probes: summary.probes,
                changes,
                exit_code: 0,
                inner: Vec::new(),
                compiler_runs: 0,
            }))
        })(),
    };
    history.hasher = hasher;
    run
}

/// What a probe that has just ended must say again.
pub fn probe(history: &History, (span, start): (SpanId, &Start), status: Status) -> Result<Probe, String> {
    let (invocation, context) = (
        &start.invocation,
        start.context.as_ref().map_err(|why| why.to_string())?,
    );
    let mut said = [Vec::new(), Vec::new()];
    for (_, deed) in history.deeds[start.position..]
        .iter()
        .filter(|(doer, _)| history.is_within(*doer, span))
    {
        match deed {
            Deed::Printed { to, fd, bytes, .. } => match context.descriptors.find(*to, *fd).map(|found| found.number) {
                Some(number @ (1 | 2)) => said[number as usize - 1].extend(bytes),
                Some(_) => return Err(format!("{} prints elsewhere", invocation.describe())),
                None => {}
            },
            // git refreshes its index, and does so again when it is asked again.
            Deed::Wrote { path, .. } if !path.contains("/.git/") => {
                return Err(format!("{} writes {path}", invocation.describe()));
            }
            Deed::Altered(file) if context.descriptors.output(*file, -1).is_some() => {
                return Err(format!("{} rewrites its output", invocation.describe()));
            }
            _ => {}
        }
    }
    Ok(Probe {
        executable: invocation.executable.clone(),
        arguments: invocation.arguments.clone(),
        environment: context.environment.clone(),
        directory: invocation.directory.clone(),
        said: what_was_said(status, &said[0], &said[1]),
    })
}

/// A path that a command has changed, whether what was there must go first, and what is there now.
type Left<'a> = (&'a str, bool, Seen);

impl<'a> Summary<'a> {
    fn of(history: &'a History, span: SpanId, position: usize, context: &Context) -> Result<Self, String> {
        let mut summary = Self::default();
        for (doer, deed) in &history.deeds[position..] {
            let (is_ours, is_in_probe) = (history.is_within(*doer, span), history.spans[*doer].probe.is_some());
            match deed {
                Deed::Printed { to, fd, bytes, time } if is_ours => {
                    if let Some(output) = context.descriptors.output(*to, *fd) {
                        summary.print(output.number, bytes);
                        summary.printed_at.extend(time.map(|time| (*to, time)));
                    }
                }
                Deed::Altered(file) if is_ours && context.descriptors.output(*file, -1).is_some() => {
                    return Err("it rewrites a file that it was given open".into());
                }
                Deed::Looked { path, .. } if is_ours && is_in_probe => summary.seen_by_probes.extend([&**path]),
                Deed::Listed { path, .. } if is_ours && is_in_probe => summary.listed_by_probes.extend([&**path]),
                _ if is_ours && !is_in_probe => summary.add(deed)?,
                Deed::Wrote { path, .. } => summary.written_by_others.extend([&**path]),
                Deed::Printed { to: file, .. } | Deed::Altered(file) => {
                    summary.printed_to_by_others.insert(*file);
                }
                _ => {}
            }
        }
        Ok(summary)
    }

    fn print(&mut self, fd: i32, bytes: &[u8]) {
        match self.printed.last_mut() {
            Some((last, text)) if *last == fd => text.extend(bytes),
            _ => self.printed.push((fd, bytes.to_vec())),
        }
    }

    fn add(&mut self, deed: &'a Deed) -> Result<(), String> {
        let unseen = |path: &str| format!("{path} was not seen before it was used");
        match deed {
            Deed::Looked { path, depth, seen } => return self.look(path, *depth, &seen.0, seen.1),
            Deed::Listed { path, names } => self
                .touches
                .get_mut(&**path)
                .ok_or_else(|| unseen(path))?
                .listings
                .push(names),
            Deed::Wrote { path, removes, creates } => {
                let touch = self.touches.get_mut(&**path).ok_or_else(|| unseen(path))?;
                if !touch.is_written
                    && !removes
                    && matches!(
                        touch.before.entry,
                        Entry::File {
                            has_other_names: true,
                            ..
                        }
                    )
                {
                    return Err(format!("it changes {path}, which has other names"));
                }
                (touch.is_written, touch.is_removed) = (true, touch.is_removed || *removes);
                if *creates {
                    self.births += 1;
                    touch.birth = self.births;
                }
            }
            Deed::Stirred(path) => self.touches.get_mut(&**path).ok_or_else(|| unseen(path))?.is_stirred = true,
            Deed::Probed(probe) if !self.probes.contains(probe) => self.probes.push((**probe).clone()),
            Deed::LeftTheToolchain => self.has_left_the_toolchain = true,
            Deed::Spoilt(why) => return Err(why.to_string()),
            Deed::Failed | Deed::Probed(_) | Deed::Printed { .. } | Deed::Altered(_) => {}
        }
        Ok(())
    }

    /// What the command has written itself is no input.
    fn look(&mut self, path: &'a str, depth: Depth, seen: &Seen, content: Option<Digest>) -> Result<(), String> {
        let touch = self.touches.entry(path).or_insert_with(|| Touch {
            before: seen.clone(),
            content: None,
            depth: Depth::ENTRY,
            listings: Vec::new(),
            is_written: false,
            is_removed: false,
            is_stirred: false,
            birth: 0,
        });
        if touch.is_written {
            return Ok(());
        }
        let depth = if touch.is_stirred {
            depth.without(Depth::ORDER)
        } else {
            depth
        };
        let has_aged = depth.has(Depth::AGE) && seen.modified != touch.before.modified;
        if !touch.before.is_same_as(seen) || has_aged || touch.content.zip(content).is_some_and(|(a, b)| a != b) {
            return Err(format!("{path} changed while it ran"));
        }
        touch.depth = touch.depth | depth;
        touch.content = touch.content.or(content.filter(|_| depth.has(Depth::CONTENT)));
        Ok(())
    }

    /// Under `make -j`, a neighbour may have had a hand in it. And a probe is asked again before any change is made.
    fn check_solitude(&self, context: &Context) -> Result<(), String> {
        let is_listed = |directory| {
            self.touches
                .get(directory)
                .is_some_and(|touch| !touch.listings.is_empty())
        };
        let mut others = self.written_by_others.iter();
        if let Some(path) = others.find(|path| self.touches.contains_key(**path) || is_listed(parent(path))) {
            return Err(format!("another command wrote {path} meanwhile"));
        }
        for (path, touch) in &self.touches {
            let file = touch.before.identity;
            if self.printed_to_by_others.contains(&file) || context.descriptors.output(file, -1).is_some() {
                return Err(format!("{path} was open for writing when it began"));
            }
            if touch.is_written && (self.seen_by_probes.contains(path) || self.listed_by_probes.contains(parent(path)))
            {
                return Err(format!("it asks git about {path}, which it also writes"));
            }
        }
        Ok(())
    }

    /// Looks at every path once more, to see that no input has changed and what has been left.
    fn settle(&mut self, hasher: &mut Hasher) -> Result<Vec<Left<'a>>, String> {
        let mut left = Vec::new();
        for (&path, touch) in &mut self.touches {
            let (before, now) = (&touch.before, Seen::at(path));
            let is_same = before.is_same_as(&now);
            if !touch.is_written {
                let has_aged = touch.depth.has(Depth::AGE) && !touch.is_stirred && now.modified != before.modified;
                if !is_same || has_aged || (touch.content.is_some() && hasher.content(path, &now) != touch.content) {
                    return Err(format!("{path} changed while it ran"));
                }
            }
            match now.entry {
                _ if !touch.is_written && !touch.is_stirred => continue,
                Entry::Absent if is_same => continue,
                // It was opened for writing, and left as it was.
                Entry::File { .. } if is_same && now.identity == before.identity => {
                    let content = hasher
                        .content(path, &now)
                        .filter(|now| touch.content.is_none_or(|old| old == *now));
                    touch.content = Some(content.ok_or_else(|| format!("{path} changed, and its time did not"))?);
                    touch.depth = touch.depth | Depth::ORDER;
                    continue;
                }
                Entry::Unpredictable
                | Entry::File {
                    has_other_names: true, ..
                } => {
                    return Err(format!("it leaves {path}, which is not a plain file"));
                }
                _ => {}
            }
            let stays = match before.entry {
                Entry::Absent => true,
                Entry::Directory { .. } => now.entry.is_directory(),
                Entry::File { .. } => now.entry.is_file() && !touch.is_removed,
                Entry::Link(_) | Entry::Unpredictable => false,
            };
            left.push((path, !stays, now));
        }
        // Some file systems list a directory in the order that its entries were made.
        left.sort_by_key(|(path, ..)| (self.touches[path].birth, *path));
        // A replay prints last.
        let is_newer = |now: &Seen| now.entry.is_file() && self.printed_at.values().any(|&time| now.modified > time);
        match left.iter().find(|(.., now)| is_newer(now)) {
            Some((path, ..)) => Err(format!("it writes {path} after the file that it prints to")),
            None => Ok(left),
        }
    }

    /// The inputs, and when each was last modified if that is one of them.
    fn facts(&self) -> Result<(Vec<Fact>, Vec<Option<i64>>), String> {
        let is_input = |(path, touch): &(&&str, &Touch)| {
            let is_in_new_directory = self
                .touches
                .get(parent(path))
                .is_some_and(|up| !up.before.entry.is_directory());
            // The next run's temporary files will have other names.
            let is_temporary = touch.is_written && touch.before.entry == Entry::Absent && path.starts_with("/tmp/cc");
            !(is_in_new_directory || (is_temporary && Seen::at(path).entry == Entry::Absent))
        };
        let mut inputs: Vec<_> = self.touches.iter().filter(is_input).collect();
        // The project's own files first: they are what differs, so a miss is found at once.
        inputs.sort_by_key(|(path, _)| (["/usr", "/lib", "/etc"].iter().any(|dir| path.starts_with(dir)), **path));
        let mut own = HashMap::<&str, Vec<_>>::new();
        for (&path, touch) in self.touches.iter().filter(|(_, touch)| touch.is_written) {
            own.entry(parent(path)).or_default().push((path, &touch.before.entry));
        }
        let fact = |(&path, touch): (&&str, &Touch)| {
            let before = &touch.before;
            let time = touch.depth.has(Depth::AGE).then_some(before.modified);
            let age = time
                .map(|time| Age::of(time).ok_or_else(|| format!("{path} is from the future")))
                .transpose()?;
            let size = touch.depth.has(Depth::SIZE).then_some(before.size);
            let content = if before.entry.is_directory() {
                names_before(path, touch, own.get(path).map_or(&[], Vec::as_slice))?
            } else {
                touch.content
            };
            Ok((
                Fact {
                    path: path.to_owned(),
                    entry: before.entry.clone(),
                    size,
                    content,
                    age,
                },
                time,
            ))
        };
        inputs.into_iter().map(fact).collect()
    }
}

/// A directory's entries as they were before the command changed its `own`.
fn names_before(directory: &str, touch: &Touch, own: &[(&str, &Entry)]) -> Result<Option<Digest>, String> {
    let digests = touch.listings.iter().map(|&names| {
        let mut names = names.clone();
        for (path, before) in own {
            let name = path.rsplit('/').next().unwrap_or_default();
            names.remove(name);
            names.extend(before.letter().map(|letter| (name.to_owned(), letter)));
        }
        Digest::of_json(&names)
    });
    match Vec::from_iter(digests.collect::<HashSet<_>>())[..] {
        [] => Ok(None),
        [digest] => Ok(Some(digest)),
        _ => Err(format!("{directory} changed while it ran")),
    }
}

fn stamps(left: &[Left], input_times: &[Option<i64>], began: i64) -> Result<Vec<Stamp>, String> {
    let mut new: Vec<i64> = left
        .iter()
        .map(|(.., now)| now.modified)
        .filter(|&time| time >= began)
        .collect();
    new.sort_unstable();
    new.dedup();
    let inputs: HashMap<_, _> = input_times.iter().copied().zip(0..).collect();
    let stamp = |(path, _, now): &Left| {
        let like = || inputs.get(&Some(now.modified)).copied().map(Stamp::Like);
        match (Age::of(now.modified), new.binary_search(&now.modified)) {
            (Some(Age::Fresh), Ok(rank)) => Some(Stamp::New(rank + 1)),
            (Some(Age::Old(time)), _) if !now.entry.is_directory() => Some(Stamp::Old(time)),
            (Some(Age::Fresh), _) => like(),
            _ => None,
        }
        .ok_or_else(|| format!("the time that it gives {path} cannot be told from its inputs"))
    };
    left.iter().map(stamp).collect()
}

fn order(summary: &Summary, facts: &[Fact], times: &[Option<i64>], stamps: &[Stamp]) -> Vec<Vec<usize>> {
    // Which of several equally old inputs a time was copied from is not known, so they must stay equal.
    let copied: HashSet<_> = stamps
        .iter()
        .filter_map(|stamp| {
            if let Stamp::Like(input) = *stamp {
                Some(times[input])
            } else {
                None
            }
        })
        .collect();
    let mut by_time = BTreeMap::<_, Vec<usize>>::new();
    for (at, fact) in facts
        .iter()
        .enumerate()
        .filter(|(_, fact)| fact.age == Some(Age::Fresh))
    {
        if summary.touches[fact.path.as_str()].depth.has(Depth::ORDER) || copied.contains(&times[at]) {
            by_time.entry(times[at]).or_default().push(at);
        }
    }
    by_time.into_values().collect()
}

fn product(path: &str, now: &Seen, hasher: &mut Hasher, writer: &mut Writer) -> io::Result<Option<Product>> {
    Ok(match &now.entry {
        Entry::Absent | Entry::Unpredictable => None,
        Entry::Link(target) => Some(Product::Link(target.clone())),
        &Entry::Directory { mode } => Some(Product::Directory { mode }),
        &Entry::File { mode, .. } => {
            let digest = hasher.content(path, now).ok_or(io::ErrorKind::NotFound)?;
            Some(Product::File {
                mode,
                content: writer.keep_as(digest, || std::fs::read(path))?,
            })
        }
    })
}
