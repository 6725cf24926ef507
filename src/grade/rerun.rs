//! Decides whether a run stands or is made again. Only evidence from outside the log has a say.

use crate::sandbox::{Interference, Limit};

/// A job that something outside disturbs is run this many more times before the host is blamed.
pub const MAX_RERUNS: usize = 3;

/// What is known of the latest run.
#[derive(Clone, Copy, Default)]
pub struct Signs {
    pub is_resolved: bool,
    pub exceeded_limit: Option<Limit>,
    /// Whether the limit may have been broken by our own command for finer results, which the verdict does not need.
    pub asked_for_optional_cases: bool,
    pub observer_failed: bool,
    /// Whether an unpacked layer was found damaged afterwards, and was unpacked again.
    pub layer_was_repaired: bool,
    pub interference: Option<Interference>,
    /// Whether the host's disk was full, and most of it came free when the sandbox ended.
    pub held_the_disk: bool,
    pub was_suspended: bool,
    pub was_signalled_from_outside: bool,
    /// Whether more processes were killed than in the reference run. Who sends a SIGKILL cannot be known.
    pub has_extra_kills: bool,
    /// Whether the outcome, the reason and the number of kills are those of the run before.
    pub repeats_previous_run: bool,
}

/// How often the job has been run again so far, by cause.
#[derive(Default)]
pub struct Reruns {
    observer_failures: usize,
    repairs: usize,
    disturbances: usize,
    /// How many of those runs filled the host's disk themselves.
    full_disks: usize,
    kills: usize,
}

#[derive(Debug, PartialEq)]
pub enum Next {
    /// The run stands. If it is doubtful, it must not be stored.
    Keep {
        is_doubtful: bool,
    },
    /// The run stands, as one that has broken its disk limit.
    KeepAsDiskHog,
    Again,
    AgainWithoutReplay,
    AgainWithoutObserver,
    AgainWithoutCases,
    /// The host is at fault, for this reason.
    GiveUp(&'static str),
}

pub fn decide(signs: Signs, reruns: &mut Reruns) -> Next {
    let take_one = |count: &mut usize, most: usize| {
        *count += 1;
        *count <= most
    };
    let is_hit = signs.was_signalled_from_outside || signs.interference == Some(Interference::Killed);
    if let Some(limit) = signs.exceeded_limit {
        let may_be_suspension = limit == Limit::Timeout && signs.was_suspended;
        if signs.asked_for_optional_cases {
            return Next::AgainWithoutCases;
        }
        if (may_be_suspension || signs.was_signalled_from_outside) && take_one(&mut reruns.disturbances, MAX_RERUNS) {
            return Next::Again;
        }
    } else if signs.observer_failed && !is_hit {
        // Replaying may cause a first failure, and the host a second. A third means that the candidate kills the
        // observer.
        if take_one(&mut reruns.observer_failures, 2) {
            return Next::AgainWithoutReplay;
        }
        return Next::AgainWithoutObserver;
    }
    if signs.layer_was_repaired {
        if take_one(&mut reruns.repairs, 1) {
            return Next::Again;
        }
        return Next::GiveUp("something keeps changing the scratch directory; move it with --scratch");
    }
    if signs.exceeded_limit.is_some() {
        return Next::Keep { is_doubtful: true };
    }

    // A crowded or suspended host can make tests fail, but it cannot make them pass.
    let is_hindered = !signs.is_resolved && (signs.interference.is_some() || signs.was_suspended);
    if is_hit || is_hindered {
        if signs.held_the_disk && !take_one(&mut reruns.full_disks, 1) {
            return Next::KeepAsDiskHog;
        }
        // A suspension or a nearby out-of-memory kill may not have harmed the job, so the same failure twice is
        // believed.
        let is_vague = !is_hit && matches!(signs.interference, None | Some(Interference::OutOfMemoryNearby));
        if is_vague && signs.repeats_previous_run {
            return Next::Keep { is_doubtful: true };
        }
        if take_one(&mut reruns.disturbances, MAX_RERUNS) {
            return Next::Again;
        }
        return match signs.interference {
            _ if is_vague => Next::Keep { is_doubtful: true },
            Some(cause) => Next::GiveUp(cause.describe()),
            None => Next::GiveUp("the job's processes keep getting signals from outside its sandbox"),
        };
    }
    if signs.has_extra_kills {
        // A candidate can kill its own processes every time, so this never ends as a fault of ours.
        if !signs.repeats_previous_run && take_one(&mut reruns.kills, MAX_RERUNS) {
            return Next::Again;
        }
        return Next::Keep { is_doubtful: true };
    }
    Next::Keep { is_doubtful: false }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns how often a job that always shows `signs` is run, and how it ends.
    fn always(mut signs: Signs, is_repeatable: bool) -> (usize, Next) {
        let mut reruns = Reruns::default();
        for runs in 1.. {
            match decide(signs, &mut reruns) {
                Next::Again | Next::AgainWithoutReplay => signs.repeats_previous_run = is_repeatable,
                next => return (runs, next),
            }
        }
        unreachable!()
    }

    #[test]
    fn a_job_is_a_disk_hog_only_once_it_has_filled_the_disk_twice() {
        let suspended = Signs {
            was_suspended: true,
            ..Signs::default()
        };
        let full = Signs {
            interference: Some(Interference::HostDiskFull),
            held_the_disk: true,
            ..Signs::default()
        };
        let mut reruns = Reruns::default();
        let decisions = [suspended, full, full].map(|signs| decide(signs, &mut reruns));
        assert_eq!(decisions, [Next::Again, Next::Again, Next::KeepAsDiskHog]);
    }

    #[test]
    fn only_what_a_candidate_cannot_bring_about_ends_as_our_fault() {
        let doubtful = || Next::Keep { is_doubtful: true };
        let signs = |change: fn(&mut Signs)| {
            let mut signs = Signs::default();
            change(&mut signs);
            signs
        };
        assert_eq!(always(Signs::default(), true), (1, Next::Keep { is_doubtful: false }));
        assert_eq!(
            always(signs(|it| it.exceeded_limit = Some(Limit::Timeout)), true),
            (1, doubtful())
        );
        assert_eq!(always(signs(|it| it.has_extra_kills = true), true), (2, doubtful()));
        assert_eq!(always(signs(|it| it.has_extra_kills = true), false), (4, doubtful()));
        assert_eq!(always(signs(|it| it.was_suspended = true), true), (2, doubtful()));
        assert_eq!(
            always(signs(|it| it.observer_failed = true), true),
            (3, Next::AgainWithoutObserver)
        );
        for change in [
            (|it| it.was_signalled_from_outside = true) as fn(&mut Signs),
            |it| it.interference = Some(Interference::Killed),
            |it| it.interference = Some(Interference::HostDiskFull),
        ] {
            assert!(matches!(always(signs(change), true), (4, Next::GiveUp(_))));
        }
    }
}
