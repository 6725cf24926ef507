//! How rates, intervals and amounts are written for people.

use std::time::Duration;

use crate::base::units::show_duration;
use crate::report::analysis::{Estimate, Rate, Share};

/// Formats `share` in percentage points. Rounding never gives 0 or 100 for a share between them.
fn points(share: f64) -> String {
    let mut points = 100.0 * share;
    if share > 0.0 && share < 1.0 {
        points = points.clamp(0.1, 99.9);
    }
    format!("{points:.1}")
}

pub fn percent(share: f64) -> String {
    points(share) + "%"
}

pub fn interval(estimate: &Estimate) -> String {
    format!("{} to {}", points(estimate.low), points(estimate.high))
}

/// Returns `3/4` candidates. If instances have several, the rate is not that fraction, and `n=2` instances follows it.
pub fn sample_size(rate: &Rate) -> String {
    let count = format!("{}/{}", rate.hits, rate.candidates);
    if rate.estimate.instances == rate.candidates {
        count
    } else {
        format!("{count}, n={}", rate.estimate.instances)
    }
}

pub fn fraction(share: Share) -> String {
    format!("{}/{}", share.hits, share.total)
}

pub fn duration(seconds: f64) -> String {
    show_duration(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

pub fn p_value(p: f64) -> String {
    if p < 0.0001 {
        "under 0.0001".into()
    } else {
        format!("{p:.4}")
    }
}

pub fn dollars(amount: f64) -> String {
    let decimals = if amount > 0.0 && amount < 1.0 { 4 } else { 2 };
    format!("${amount:.decimals$}")
}

#[cfg(test)]
mod tests {
    #[test]
    fn rounding_never_claims_none_or_all() {
        assert_eq!(
            [0.0, 0.0001, 0.4567, 0.9999, 1.0].map(super::percent),
            ["0.0%", "0.1%", "45.7%", "99.9%", "100.0%"]
        );
    }
}
