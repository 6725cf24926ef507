//! `proofbox rootfs export`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};

use crate::base::error::bad_input;
use crate::cli::benchmark::{Benchmark, DatasetFlags, GradingFlags};
use crate::cli::out_file::OutFile;
use crate::grade::Grader;
use crate::rootfs::{Reference, Rootfs};
use crate::store::{Store, again_if_vanished};

#[derive(clap::Args)]
#[command(mut_arg("datasets", |it| it.value_name("NAME|DATASET").help("A root filesystem; or with -i, a dataset")))]
#[command(mut_arg("instances", |it| it.help("Export this instance: its base commit, built without its test patch")))]
pub struct Arguments {
    /// The OCI archive to write, or - for standard output
    #[arg(long, short, value_name = "FILE")]
    out_file: PathBuf,
    /// What Docker or podman will call it [default: localhost/ and its own name]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    dataset: DatasetFlags,
    #[command(flatten)]
    grading: GradingFlags,
}

pub fn main(store: &Store, arguments: &Arguments) -> Result<()> {
    let Arguments { dataset, grading, .. } = arguments;
    let given = arguments
        .name
        .as_deref()
        .map(Reference::parse)
        .transpose()
        .context("--name")?;
    let (out, builder) = (OutFile::open(&arguments.out_file)?, grading.build.builder(store, &[])?);
    let export = match (&dataset.datasets[..], &dataset.instances[..]) {
        ([name], []) => {
            let rootfs = Rootfs::load(&name.to_string_lossy(), Path::new(""))
                .map_err(|error| bad_input!("{error:#}\nto export an instance of a dataset, add -i ID"))?;
            let own = rootfs.image().filter(|image| image.to_string() == rootfs.name).cloned();
            let name = given.or(own).unwrap_or_else(|| Reference::local(&rootfs.name));
            again_if_vanished(|| builder.build(&rootfs)?.export(store, None, &name))?
        }
        (_, [id]) => {
            let benchmark = Benchmark::load(store, dataset, grading)?;
            let tasks = benchmark.tasks()?;
            benchmark.check(store, &tasks)?;
            let [task] = &tasks[..] else {
                return Err(bad_input!(
                    "-i {id} selects {} instances; an image holds one",
                    tasks.len()
                ));
            };
            let plan = task.plan.as_ref().map_err(|why| anyhow!("{why}"))?;
            if plan.is_on_an_image() {
                // Its lower layers may hold the fix and the hidden tests, whatever is laid on top.
                return Err(bad_input!(
                    "{id} has an image already; export docker://{} instead",
                    plan.rootfs.name
                ));
            }
            let grader = Grader::new(&builder, &benchmark.repos, grading.manner());
            let name = given.unwrap_or_else(|| Reference::local(&task.instance.id));
            again_if_vanished(|| {
                let base = grader.built_base(plan)?;
                base.rootfs
                    .export(store, Some((&[base.checkout], &plan.directory)), &name)
            })?
        }
        _ => {
            return Err(bad_input!(
                "an image holds one root filesystem, or one instance; give NAME, or DATASET -i ID"
            ));
        }
    };
    out.write(export.digest, |out| export.write(out))
}
