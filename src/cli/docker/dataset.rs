//! Maps the name of a row's image to its instance, which proofbox builds instead of pulling the image.

use std::path::PathBuf;

use anyhow::Result;

use crate::base::error::bad_input;
use crate::cli::workload::Workload;
use crate::cli::workspace::flags::WorkspaceFlags;
use crate::docker::{self, Image};
use crate::grade::Plan;
use crate::store::Store;
use crate::workspace::WorkspaceSpec;

pub struct Dataset<'a> {
    pub flags: &'a WorkspaceFlags,
    /// The paths in `flags` start from here.
    pub directory: PathBuf,
}

impl Dataset<'_> {
    /// Describes the instance that the name `image` stands for, if there is one.
    pub fn image(&self, store: &Store, image: &str) -> Result<Option<Image>> {
        self.with_plan(store, image, |_, plan| {
            Ok(Image::of_instance(image, &plan.procedure.directory))
        })
    }

    /// Builds the instance that the name `image` stands for, if there is one, and returns a workspace's spec for it.
    pub fn spec(&self, store: &Store, image: &str) -> Result<Option<WorkspaceSpec>> {
        self.with_plan(store, image, |workload, plan| {
            self.flags
                .with_spec_builder(store, workload, |build_spec| build_spec(plan))
        })
    }

    fn with_plan<T>(
        &self,
        store: &Store,
        image: &str,
        work: impl FnOnce(&Workload, &Plan) -> Result<T>,
    ) -> Result<Option<T>> {
        let callers_directory = std::env::current_dir()?;
        std::env::set_current_dir(&self.directory)?;
        let workload = self.flags.workload(store)?;
        let tasks = workload.tasks()?;
        let mut outcome = None;
        if let Some(position) =
            docker::find_instance(store, &self.flags.dataset.query(), &workload.dataset.instances, image)?
        {
            let task = &tasks[position];
            workload.check(store, [task])?;
            let plan = task.plan.as_ref().map_err(|why| bad_input!("{why}"))?;
            outcome = Some(work(&workload, plan)?);
        }
        std::env::set_current_dir(callers_directory)?;
        Ok(outcome)
    }
}
