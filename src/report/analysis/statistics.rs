//! Intervals and tests. The unit is always the instance, whose candidates are not independent of each other.

use serde::Serialize;

/// The normal quantile for two-sided 95%.
const Z: f64 = 1.959963984540054;
/// Of additions for an exact test; past it, signs are drawn.
const MOST_STEPS: u64 = 100_000_000;
const DRAWS: u32 = 100_000;

/// Of one instance's candidates, how many succeeded.
#[derive(Clone, Copy)]
pub struct Share {
    pub hits: usize,
    pub of: usize,
}

impl Share {
    pub fn mean(self) -> f64 {
        self.hits as f64 / self.of as f64
    }

    /// The unbiased estimate that one of `k` candidates succeeds, if there are that many.
    pub fn pass_at(self, k: usize) -> Option<f64> {
        let misses = self.of - self.hits;
        let all_miss = || (0..k).map(|drawn| misses.saturating_sub(drawn) as f64 / (self.of - drawn) as f64);
        (k <= self.of).then(|| 1.0 - all_miss().product::<f64>())
    }
}

/// A mean over instances, with its 95% interval.
#[derive(Clone, Copy, Serialize)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
    pub instances: usize,
}

impl Estimate {
    /// Wilson's interval. A score between 0 and 1 varies no more than a coin with its mean, so for such it errs wide.
    pub fn of(scores: impl IntoIterator<Item = f64>) -> Option<Self> {
        let (sum, instances) = scores
            .into_iter()
            .fold((0.0, 0), |(sum, count), score| (sum + score, count + 1));
        let n = instances as f64;
        let (value, weight) = (sum / n, 1.0 + Z * Z / n);
        let centre = (value + Z * Z / (2.0 * n)) / weight;
        let reach = Z * (value * (1.0 - value) / n + Z * Z / (4.0 * n * n)).sqrt() / weight;
        let (low, high) = (
            if value == 0.0 { 0.0 } else { centre - reach },
            if value == 1.0 { 1.0 } else { centre + reach },
        );
        (instances > 0).then_some(Self {
            value,
            low,
            high,
            instances,
        })
    }

    /// Of the second's mean less the first's: Bonett and Price's interval, which adds one win and one loss.
    pub fn of_difference(pairs: &[(Share, Share)]) -> Option<Self> {
        let differences = || pairs.iter().map(|(first, second)| second.mean() - first.mean());
        let (sum, squares) = (differences().sum::<f64>(), differences().map(|it| it * it).sum::<f64>());
        let (instances, n) = (pairs.len(), pairs.len() as f64 + 2.0);
        let reach = Z * (((squares + 2.0) / n - (sum / n).powi(2)) / n).sqrt();
        let (low, high) = ((sum / n - reach).max(-1.0), (sum / n + reach).min(1.0));
        (instances > 0).then_some(Self {
            value: sum / instances as f64,
            low,
            high,
            instances,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Test {
    McnemarExact,
    PermutationExact,
    PermutationSampled,
}

/// The two-sided chance of so large a difference if each instance's two scores could as well be swapped.
/// With one candidate on each side, that is McNemar's exact test.
pub fn paired_test(pairs: &[(Share, Share)]) -> (Test, f64) {
    let Some(steps) = whole_differences(pairs) else {
        return (Test::PermutationSampled, sampled(pairs));
    };
    // The chance of each sum of the steps that come out positive.
    let total = steps.iter().map(|step| step.unsigned_abs()).sum::<usize>();
    let (mut chances, mut reached) = (vec![0.0; total + 1], 0);
    chances[0] = 1.0;
    for step in steps.iter().map(|step| step.unsigned_abs()) {
        reached += step;
        for sum in (0..=reached).rev() {
            chances[sum] = (chances[sum] + sum.checked_sub(step).map_or(0.0, |without| chances[without])) / 2.0;
        }
    }
    let gains = steps.iter().filter(|step| **step > 0).sum::<isize>().unsigned_abs();
    let tail: f64 = chances[..=gains.min(total - gains)].iter().sum();
    let is_binary = pairs.iter().all(|(first, second)| first.of == 1 && second.of == 1);
    (
        if is_binary {
            Test::McnemarExact
        } else {
            Test::PermutationExact
        },
        (2.0 * tail).min(1.0),
    )
}

/// The differences other than zero over a common denominator, unless the exact test would then take too long.
fn whole_differences(pairs: &[(Share, Share)]) -> Option<Vec<isize>> {
    fn gcd(a: usize, b: usize) -> usize {
        if b == 0 { a } else { gcd(b, a % b) }
    }
    let differing = || {
        pairs
            .iter()
            .filter(|(first, second)| first.hits * second.of != second.hits * first.of)
    };
    let mut counts = differing().flat_map(|(first, second)| [first.of, second.of]);
    let multiple = |common: usize, of| common.checked_mul(of / gcd(common, of)).filter(|it| *it <= 1 << 20);
    let common = counts.try_fold(1, multiple)?;
    let scaled = |share: &Share| (share.hits * (common / share.of)) as isize;
    let steps = Vec::from_iter(differing().map(|(first, second)| scaled(second) - scaled(first)));
    let total: u64 = steps.iter().map(|step| step.unsigned_abs() as u64).sum();
    (total.saturating_mul(steps.len() as u64) <= MOST_STEPS).then_some(steps)
}

/// With a fixed seed, so that a report is the same each time.
fn sampled(pairs: &[(Share, Share)]) -> f64 {
    let differences = Vec::from_iter(pairs.iter().map(|(a, b)| b.mean() - a.mean()).filter(|it| *it != 0.0));
    let (seen, mut state) = (differences.iter().sum::<f64>().abs(), 1u64);
    let mut flipped = |difference: &f64| {
        // Knuth's generator, whose highest bit is its best.
        state = state
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        f64::from_bits(difference.to_bits() ^ (state & 1 << 63))
    };
    let as_large = (0..DRAWS).filter(|_| differences.iter().map(&mut flipped).sum::<f64>().abs() >= seen - 1e-9);
    (as_large.count() + 1) as f64 / f64::from(DRAWS + 1)
}

/// Holm's correction for making several tests, in their own order.
pub fn holm(chances: &[f64]) -> Vec<f64> {
    let mut order = Vec::from_iter(0..chances.len());
    order.sort_by(|&a, &b| chances[a].total_cmp(&chances[b]));
    let (mut corrected, mut least) = (chances.to_vec(), 0.0f64);
    for (rank, at) in order.into_iter().enumerate() {
        least = least.max((chances[at] * (chances.len() - rank) as f64).min(1.0));
        corrected[at] = least;
    }
    corrected
}

/// The expected values are from SciPy 1.17.1 and statsmodels 0.15.0.
#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_near(found: &[f64], expected: &[f64]) {
        assert!(
            found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-12),
            "{found:?}"
        );
    }

    fn pairs(counts: impl IntoIterator<Item = [usize; 4]>) -> Vec<(Share, Share)> {
        counts
            .into_iter()
            .map(|[a, b, c, d]| (Share { hits: a, of: b }, Share { hits: c, of: d }))
            .collect()
    }

    fn binary(losses: usize, wins: usize, ties: usize) -> Vec<(Share, Share)> {
        pairs([vec![[1, 1, 0, 1]; losses], vec![[0, 1, 1, 1]; wins], vec![[1; 4]; ties]].concat())
    }

    #[test]
    fn intervals_are_wilsons() {
        let coins = |hits, of| Vec::from_iter((0..of).map(|at| f64::from(at < hits)));
        for (scores, expected) in [
            (coins(0, 10), [0.0, 0.27753279986288926]),
            (coins(7, 7), [0.6456695649333125, 1.0]),
            (coins(81, 263), [0.2552885198782742, 0.36620957698280004]),
            (vec![0.625, 0.0, 1.0], [0.14417632201338504, 0.8923655920070276]),
        ] {
            let Estimate { low, high, .. } = Estimate::of(scores).unwrap();
            assert_near(&[low, high], &expected);
        }
        assert!(Estimate::of([]).is_none() && Estimate::of_difference(&[]).is_none());
        // Neither library has this one, so it is from the formula for two proportions.
        let Estimate { value, low, high, .. } = Estimate::of_difference(&binary(1, 9, 20)).unwrap();
        assert_near(
            &[value, low, high],
            &[8.0 / 30.0, 0.05631405240482451, 0.4436859475951755],
        );
    }

    #[test]
    fn pass_at_k_is_the_hypergeometric_chance() {
        let found = [(5, 8, 2), (3, 200, 100), (1, 1000, 10), (0, 4, 4), (1, 4, 4)];
        let found = found.map(|(hits, of, k)| Share { hits, of }.pass_at(k).unwrap());
        assert_near(&found, &[0.8928571428571429, 0.8768844221105527, 0.01, 0.0, 1.0]);
        assert_eq!(Share { hits: 1, of: 4 }.pass_at(5), None);
    }

    #[test]
    fn one_candidate_a_side_is_mcnemars_test() {
        let found =
            [(1, 9), (5, 5), (6, 0), (480, 560), (0, 0)].map(|(losses, wins)| paired_test(&binary(losses, wins, 7)));
        assert_eq!(found.map(|(test, _)| test), [Test::McnemarExact; 5]);
        assert_near(
            &found.map(|(_, chance)| chance),
            &[0.021484375, 1.0, 0.03125, 0.014259079095385853, 1.0],
        );
    }

    #[test]
    fn several_candidates_are_permuted_by_instance() {
        let few = [
            [1, 4, 3, 4],
            [0, 4, 2, 5],
            [2, 3, 1, 4],
            [4; 4],
            [0, 2, 5, 5],
            [1, 5, 2, 4],
            [3, 4, 5, 5],
            [1, 4, 0, 3],
        ];
        assert_eq!(paired_test(&pairs(few)), (Test::PermutationExact, 0.21875));
        assert!((sampled(&pairs(few)) - 0.21875).abs() < 0.005);
        let (test, chance) = paired_test(&pairs(
            (0..12).map(|at| [30 + 3 * at, 89 + at, 40 + at * 17 % 31, 101 + at]),
        ));
        assert!(
            test == Test::PermutationSampled && (chance - 0.7333984375).abs() < 0.005,
            "{chance}"
        );
        // A thousand candidates of one instance are one piece of evidence.
        assert_eq!(paired_test(&pairs([[0, 1000, 1000, 1000]])).1, 1.0);
    }

    #[test]
    fn holms_correction_keeps_the_order() {
        assert_near(&holm(&[0.04, 0.001, 0.03, 0.6, 0.7]), &[0.12, 0.005, 0.12, 1.0, 1.0]);
    }
}
