//! The server's figures, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Mutex;

use axum::http::StatusCode;

use crate::batch::stream::{Refusal, Status, Tally};
use crate::cli::score::Intake;

/// Requests that were turned down, by status.
#[derive(Default)]
pub struct Rejections(Mutex<BTreeMap<String, u64>>);

impl Rejections {
    pub fn note(&self, status: StatusCode) {
        if !status.is_success() {
            *self.0.lock().unwrap().entry(status.as_str().into()).or_default() += 1;
        }
    }
}

pub fn text(intake: &Intake, rejections: &Rejections) -> String {
    let Status {
        waiting,
        running,
        workers,
        mut tally,
    } = intake.backlog.status();
    // A series that starts at 1 shows no increase, so those that one would alert on start at 0.
    tally.by_outcome.entry("infra_error".into()).or_default();
    for refusal in Refusal::ALL {
        tally
            .by_error
            .entry(serde_json::json!(refusal).as_str().unwrap_or_default().into())
            .or_default();
    }
    let gauge = |name, help, value: usize| family(name, "gauge", help, [(String::new(), value)]);
    let counter = |name, help, value: f64| family(name, "counter", help, [(String::new(), value)]);
    [
        counters(
            "graded_total",
            "Candidates that were graded.",
            "outcome",
            &tally.by_outcome,
        ),
        counters(
            "ungraded_total",
            "Candidates whose record has an error.",
            "error",
            &tally.by_error,
        ),
        counters(
            "rejected_requests_total",
            "Requests that were turned down.",
            "status",
            &rejections.0.lock().unwrap(),
        ),
        counter(
            "reused_results_total",
            "Candidates that got a stored or shared result.",
            tally.reused as f64,
        ),
        counter(
            "sandbox_cpu_seconds_total",
            "CPU time of the candidates' sandboxes.",
            tally.cpu_seconds,
        ),
        latency(&tally),
        gauge("waiting", "Candidates that wait for a worker.", waiting),
        gauge("running", "Candidates that a worker has.", running),
        gauge(
            "queue_used",
            "Candidates whose record is not yet sent.",
            intake.room.taken(),
        ),
        gauge(
            "queue_size",
            "The most that proofbox_queue_used can be.",
            intake.room.seats,
        ),
        gauge("workers", "Jobs that may run at once.", workers),
        gauge(
            "draining",
            "1 once no more candidates are taken.",
            intake.room.is_closed().into(),
        ),
    ]
    .concat()
}

/// Each sample comes with what follows the family's name.
fn family(name: &str, kind: &str, help: &str, samples: impl IntoIterator<Item = (String, impl Display)>) -> String {
    let samples: String = samples
        .into_iter()
        .map(|(rest, value)| format!("proofbox_{name}{rest} {value}\n"))
        .collect();
    format!("# HELP proofbox_{name} {help}\n# TYPE proofbox_{name} {kind}\n{samples}")
}

fn counters(name: &str, help: &str, label: &str, counts: &BTreeMap<String, u64>) -> String {
    family(
        name,
        "counter",
        help,
        counts
            .iter()
            .map(|(value, count)| (format!("{{{label}=\"{value}\"}}"), count)),
    )
}

fn latency(tally: &Tally) -> String {
    let count = tally.by_outcome.values().sum::<u64>() as f64;
    let bucket = |(bound, within): (f64, u64)| (format!("_bucket{{le=\"{bound:?}\"}}"), within as f64);
    let buckets = Tally::BOUNDS.into_iter().zip(tally.within).map(bucket);
    let totals = [
        ("_bucket{le=\"+Inf\"}", count),
        ("_sum", tally.seconds),
        ("_count", count),
    ];
    let samples = buckets.chain(totals.map(|(rest, value)| (rest.into(), value)));
    family(
        "latency_seconds",
        "histogram",
        "From taking a graded candidate in to its record.",
        samples,
    )
}
