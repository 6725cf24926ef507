//! Getting an instance's image before its turn comes.

use anyhow::Result;

use super::{Digests, Grader, Inputs, Occasion, Plan, Task};
use crate::dataset::Candidate;
use crate::rootfs::Reference;
use crate::store::{Store, again_if_vanished};

impl<'a> Grader<'a> {
    pub fn store(&self) -> &'a Store {
        self.builder.store
    }

    /// The image that grading `candidate` would need.
    pub fn image_for<'t>(&self, task: &'t Task, candidate: &Candidate) -> Option<&'t Reference> {
        let is_run = !candidate.patch.is_empty() || self.manner.is_checking;
        let plan = task.plan.as_ref().ok().filter(|_| is_run)?;
        plan.rootfs
            .image()
            .filter(|_| self.settle_from_the_store(task, plan, candidate).is_none())
    }

    /// An image that has made room is still known by its digest, and need not come back for a stored result.
    fn settle_from_the_store(&self, task: &Task, plan: &Plan, candidate: &Candidate) -> Option<()> {
        let plan = Some(plan).filter(|plan| plan.is_on_an_image() && self.manner.uses_stored_results())?;
        let rootfs = self.builder.find(&plan.rootfs).ok()??;
        if rootfs.0.iter().all(|&layer| self.store().lists_layer(layer)) {
            return None;
        }
        // A stand-in that cannot be prepared, so that only a stored result can answer.
        let (inputs, mut trial) = (
            Inputs { rootfs, sources: None },
            Task::new(task.instance, Ok(plan.clone())),
        );
        trial.inputs.get_or_make(|| Ok(inputs.clone())).ok()?;
        trial.prepared = crate::base::parallel::Once::refusing("it has no stored result");
        let mut digests = Digests {
            rootfs: None,
            recipe: None,
            sources: None,
            patch: candidate.patch.digest(),
        };
        let (patch, occasion) = (
            candidate.patch.text().ok()?,
            Occasion {
                idle_workers: 0,
                is_audited: false,
            },
        );
        self.try_grade(&trial, (candidate.index, &patch), occasion, &mut digests, || ())
            .ok()?;
        task.inputs.get_or_make(|| Ok(inputs)).ok().map(drop)
    }

    /// Gets the image that `plan` rests on, if any, to stay for work without a network. Nothing is built.
    pub fn keep_image(&self, plan: &Plan) -> Result<()> {
        if plan.is_on_an_image() {
            // It knows which names must not be asked of a registry.
            again_if_vanished(|| self.inputs(plan))?;
        }
        plan.rootfs.image().map_or(Ok(()), |name| self.builder.keep_image(name))
    }

    /// A failure is kept in `task`, and becomes its candidates' outcome.
    pub fn fetch_ahead(&self, task: &Task) {
        if let Ok(plan) = &task.plan {
            let fetched = again_if_vanished(|| self.inputs(plan));
            let _ = task.inputs.get_or_make(|| fetched);
        }
    }
}
