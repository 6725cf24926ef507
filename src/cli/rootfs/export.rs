//! `proofbox rootfs export`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};

use crate::base::error::bad_input;
use crate::cli::help::reworded;
use crate::cli::out_file::OutFile;
use crate::cli::workload::{DatasetFlags, GradingFlags, Workload};
use crate::grade::Grader;
use crate::oci::Export;
use crate::rootfs::{Builder, Reference, Rootfs};
use crate::store::{Store, again_if_vanished};

#[derive(clap::Args)]
#[command(
    mut_arg("datasets", |it| {
        reworded(it, "Export this root filesystem, or with -i an instance of this dataset").value_name("NAME|DATASET")
    }),
    mut_arg("instances", |it| reworded(it, "Export this instance's base commit, built without its test patch"))
)]
pub struct Arguments {
    /// Write the OCI archive to this file, or to standard output for -
    #[arg(long, short, value_name = "FILE")]
    out_file: PathBuf,
    /// Give the image this name in Docker or podman [default: its own name, after localhost/]
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    dataset: DatasetFlags,
    #[command(flatten)]
    grading: GradingFlags,
}

pub fn main(store: &Store, arguments: &Arguments) -> Result<()> {
    let name = match &arguments.name {
        Some(name) => Some(Reference::parse(name).context("--name")?),
        None => None,
    };
    arguments.dataset.check_output(&arguments.out_file)?;
    let out = OutFile::open(&arguments.out_file)?;
    let builder = arguments.grading.build.builder(store, &[])?;
    let export = match (&arguments.dataset.datasets[..], &arguments.dataset.instances[..]) {
        ([rootfs], []) => export_rootfs(&builder, &rootfs.to_string_lossy(), name)?,
        (_, [id]) => export_instance(&builder, arguments, id, name)?,
        _ => {
            return Err(bad_input!(
                "an image holds one root filesystem, or one instance; give NAME, or DATASET -i ID"
            ));
        }
    };
    out.write(export.digest, |out| export.write(out))
}

fn export_rootfs(builder: &Builder, rootfs: &str, name: Option<Reference>) -> Result<Export> {
    let rootfs = Rootfs::load(rootfs, Path::new(""))
        .map_err(|error| bad_input!("{error:#}\nto export an instance of a dataset, add -i ID"))?;
    let name = name.unwrap_or_else(|| match rootfs.image() {
        // An image with nothing added to it keeps its own name.
        Some(image) if image.to_string() == rootfs.name => image.clone(),
        _ => Reference::local(&rootfs.name),
    });
    again_if_vanished(|| builder.build(&rootfs)?.export(builder.store, None, &name))
}

fn export_instance(builder: &Builder, arguments: &Arguments, id: &str, name: Option<Reference>) -> Result<Export> {
    let store = builder.store;
    let workload = Workload::load(store, &arguments.dataset, &arguments.grading)?;
    let tasks = workload.tasks()?;
    workload.check(store, &tasks)?;
    let [task] = &tasks[..] else {
        return Err(bad_input!(
            "-i {id} selects {} instances; an image holds one",
            tasks.len()
        ));
    };
    let plan = task.plan.as_ref().map_err(|why| anyhow!("{why}"))?;
    if plan.own_image().is_some() {
        // The image's lower layers may hold the fix and the hidden tests, whatever is laid on top.
        return Err(bad_input!(
            "{id} has an image already; export docker://{} instead",
            plan.rootfs.name
        ));
    }
    let grader = Grader::new(builder, &workload.repos, arguments.grading.options());
    let name = name.unwrap_or_else(|| Reference::local(&task.instance.id));
    again_if_vanished(|| {
        let base = grader.built_base(plan)?;
        base.rootfs
            .export(store, Some((&[base.checkout], &base.directory)), &name)
    })
}
