//! The server's figures, in Prometheus's text format.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Mutex;

use axum::http::StatusCode;

use crate::batch::stream::{Intake, LATENCY_BUCKETS, RefusalKind, Statistics, Status};

/// Counts the requests that were turned down, by status.
#[derive(Default)]
pub struct Rejections(Mutex<BTreeMap<String, u64>>);

impl Rejections {
    pub fn count(&self, status: StatusCode) {
        *self.0.lock().unwrap().entry(status.as_str().into()).or_default() += 1;
    }
}

/// The memory that waits for clients.
pub struct HeldBytes {
    pub uploads: usize,
    pub unread_results: usize,
}

pub fn render(intake: &Intake, rejections: &Rejections, held: HeldBytes) -> String {
    let Status {
        waiting,
        running,
        workers,
        mut statistics,
    } = intake.backlog.status();
    // A series that starts at 1 shows no increase, so those that one would alert on start at 0.
    statistics.by_outcome.entry("infra_error".into()).or_default();
    for kind in RefusalKind::ALL {
        statistics.by_error.entry(kind.name()).or_default();
    }
    let capacity = &intake.capacity;
    let rejections = rejections.0.lock().unwrap();

    let mut page = Page::default();
    page.counters(
        "graded_total",
        "Candidates that were graded.",
        "outcome",
        &statistics.by_outcome,
    );
    page.counter(
        "benchmark_resolved_total",
        "Candidates that the benchmark's own rules resolve.",
        statistics.benchmark_resolved,
    );
    page.counters(
        "ungraded_total",
        "Candidates whose result has an error.",
        "error",
        &statistics.by_error,
    );
    page.counters(
        "rejected_requests_total",
        "Requests that were turned down.",
        "status",
        &rejections,
    );
    page.counter(
        "reused_results_total",
        "Candidates that got a stored or shared result.",
        statistics.reused,
    );
    page.counter(
        "sandbox_cpu_seconds_total",
        "CPU time of the candidates' sandboxes.",
        statistics.cpu_seconds,
    );
    page.latency(&statistics);
    page.gauge("waiting", "Candidates that wait for a worker.", waiting);
    page.gauge("running", "Candidates that a worker has.", running);
    page.gauge("queue_used", "Candidates that have no result yet.", capacity.in_use());
    page.gauge("queue_size", "The most that proofbox_queue_used can be.", capacity.size);
    page.gauge("upload_bytes", "Bytes of unfinished uploads.", held.uploads);
    page.gauge(
        "unread_bytes",
        "Bytes of results that clients have not read.",
        held.unread_results,
    );
    page.gauge("workers", "Jobs that may run at once.", workers);
    page.gauge(
        "draining",
        "1 once no more candidates are taken.",
        capacity.is_closed().into(),
    );
    page.0
}

#[derive(Default)]
struct Page(String);

impl Page {
    fn heading(&mut self, name: &str, kind: &str, help: &str) {
        self.0 += &format!("# HELP proofbox_{name} {help}\n# TYPE proofbox_{name} {kind}\n");
    }

    fn sample(&mut self, series: &str, value: impl Display) {
        self.0 += &format!("proofbox_{series} {value}\n");
    }

    fn gauge(&mut self, name: &str, help: &str, value: usize) {
        self.heading(name, "gauge", help);
        self.sample(name, value);
    }

    fn counter(&mut self, name: &str, help: &str, value: impl Display) {
        self.heading(name, "counter", help);
        self.sample(name, value);
    }

    /// Adds a counter that has one series for each value of `label`.
    fn counters(&mut self, name: &str, help: &str, label: &str, counts: &BTreeMap<String, u64>) {
        self.heading(name, "counter", help);
        for (value, count) in counts {
            self.sample(&format!("{name}{{{label}=\"{value}\"}}"), count);
        }
    }

    fn latency(&mut self, statistics: &Statistics) {
        self.heading(
            "latency_seconds",
            "histogram",
            "From taking a graded candidate in to its result.",
        );
        for (bound, count) in LATENCY_BUCKETS.iter().zip(statistics.latency_counts) {
            self.sample(&format!("latency_seconds_bucket{{le=\"{bound:?}\"}}"), count);
        }
        self.sample("latency_seconds_bucket{le=\"+Inf\"}", statistics.graded());
        self.sample("latency_seconds_sum", statistics.latency_seconds);
        self.sample("latency_seconds_count", statistics.graded());
    }
}
