//! An instance, with what is made for it once however many candidates it has.

use super::keys::Inputs;
use super::plan::Plan;
use super::prepare::Prepared;
use crate::base::parallel::Once;
use crate::benchmark::Instance;
use crate::verdict::Baseline;

pub struct Task<'a> {
    pub instance: &'a Instance,
    /// The error says why the instance cannot be built.
    pub plan: Result<Plan<'a>, String>,
    /// It is set once the parser has been seen to load.
    pub(super) parser_loads: Once<()>,
    pub(super) inputs: Once<Inputs>,
    pub(super) prepared: Once<Prepared>,
    /// The run of the instance's own fix.
    pub(super) reference: Once<Baseline>,
    /// The run with no patch, which stands in for the reference run where there is none.
    pub(super) base_run: Once<Baseline>,
}

impl<'a> Task<'a> {
    pub fn new(instance: &'a Instance, plan: Result<Plan<'a>, String>) -> Self {
        Self {
            instance,
            plan,
            parser_loads: Once::default(),
            inputs: Once::default(),
            prepared: Once::default(),
            reference: Once::default(),
            base_run: Once::default(),
        }
    }

    /// Returns the plan, or why candidates cannot be graded. A row that lists no tests can still be built and worked on.
    pub fn gradable_plan(&self) -> Result<&Plan<'a>, &str> {
        let plan = self.plan.as_ref().map_err(String::as_str)?;
        let expected = &self.instance.expected;
        // A few published rows have a test patch that does not compile without the fix. A run of the base will tell.
        let may_fail_unfixed = plan.own_image().is_some() && !expected.pass_to_pass.is_empty();
        if expected.fail_to_pass.is_empty() && !expected.is_open && !may_fail_unfixed {
            return Err(
                "its FAIL_TO_PASS is empty, so any patch would resolve it; list its tests, or leave it out with --skips",
            );
        }
        Ok(plan)
    }

    /// Tells whether a further candidate can start without waiting for another one's preparation.
    pub fn is_ready(&self) -> bool {
        self.gradable_plan().is_err() || self.prepared.is_settled()
    }
}
