//! Confidence intervals and significance tests.
//!
//! The unit is always the instance, because the candidates of one instance are not independent of each other.

use serde::Serialize;

/// The normal quantile for a two-sided 95% interval.
const Z: f64 = 1.959963984540054;
/// If the exact test would need more additions than this, the test is sampled.
const MAX_EXACT_STEPS: u64 = 100_000_000;
const MAX_COMMON_DENOMINATOR: usize = 1 << 20;
const DRAWS: u32 = 100_000;

/// How many of one instance's candidates succeeded.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Share {
    pub hits: usize,
    pub total: usize,
}

impl Share {
    pub fn mean(self) -> f64 {
        self.hits as f64 / self.total as f64
    }

    /// Returns the unbiased estimate of the chance that one of `k` candidates succeeds, if there are that many.
    pub fn pass_at(self, k: usize) -> Option<f64> {
        if k > self.total {
            return None;
        }
        let misses = self.total - self.hits;
        let chance_to_miss = |drawn: usize| misses.saturating_sub(drawn) as f64 / (self.total - drawn) as f64;
        Some(1.0 - (0..k).map(chance_to_miss).product::<f64>())
    }
}

/// The shares of two entries on the same instance.
#[derive(Clone, Copy, Serialize)]
pub struct Pair {
    pub first: Share,
    pub second: Share,
}

impl Pair {
    /// Returns the second mean minus the first.
    pub fn difference(&self) -> f64 {
        self.second.mean() - self.first.mean()
    }

    fn is_tie(&self) -> bool {
        self.first.hits * self.second.total == self.second.hits * self.first.total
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
    /// Returns the mean of `scores` with Wilson's interval, unless there are none.
    ///
    /// A score between 0 and 1 varies no more than a coin with the same mean, so the interval errs on the wide side.
    pub fn of(scores: impl IntoIterator<Item = f64>) -> Option<Self> {
        let scores = Vec::from_iter(scores);
        if scores.is_empty() {
            return None;
        }
        let n = scores.len() as f64;
        // The sum of the standard library starts at -0.0, which would be printed with its sign.
        let value = scores.iter().fold(0.0, |sum, score| sum + score) / n;
        let weight = 1.0 + Z * Z / n;
        let centre = (value + Z * Z / (2.0 * n)) / weight;
        let margin = Z * (value * (1.0 - value) / n + Z * Z / (4.0 * n * n)).sqrt() / weight;
        Some(Self {
            value,
            // Rounding must not leave the mean outside its own interval.
            low: if value == 0.0 { 0.0 } else { centre - margin },
            high: if value == 1.0 { 1.0 } else { centre + margin },
            instances: scores.len(),
        })
    }

    /// Returns the mean difference with Bonett and Price's interval, which adds one win and one loss to the data.
    pub fn of_difference(pairs: &[Pair]) -> Option<Self> {
        if pairs.is_empty() {
            return None;
        }
        let sum: f64 = pairs.iter().map(Pair::difference).sum();
        let sum_of_squares: f64 = pairs.iter().map(|pair| pair.difference().powi(2)).sum();
        let n = pairs.len() as f64 + 2.0;
        let centre = sum / n;
        let margin = Z * (((sum_of_squares + 2.0) / n - centre.powi(2)) / n).sqrt();
        Some(Self {
            value: sum / pairs.len() as f64,
            low: (centre - margin).max(-1.0),
            high: (centre + margin).min(1.0),
            instances: pairs.len(),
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

/// Returns the test that was used and its two-sided p-value.
///
/// The null hypothesis is that each instance's two scores could as well be swapped. With one candidate on each side,
/// this permutation test is McNemar's exact test.
pub fn paired_test(pairs: &[Pair]) -> (Test, f64) {
    let Some(differences) = integer_differences(pairs) else {
        return (Test::PermutationSampled, sampled_p_value(pairs));
    };
    let is_binary = pairs.iter().all(|pair| pair.first.total == 1 && pair.second.total == 1);
    let test = if is_binary {
        Test::McnemarExact
    } else {
        Test::PermutationExact
    };
    (test, exact_p_value(&differences))
}

fn exact_p_value(differences: &[isize]) -> f64 {
    let magnitudes = differences.iter().map(|difference| difference.unsigned_abs());
    let total: usize = magnitudes.clone().sum();
    // `chances[sum]` is the chance that the differences that come out positive add up to `sum`.
    let mut chances = vec![0.0; total + 1];
    chances[0] = 1.0;
    let mut largest_sum = 0;
    for magnitude in magnitudes {
        largest_sum += magnitude;
        for sum in (0..=largest_sum).rev() {
            let if_positive = sum.checked_sub(magnitude).map_or(0.0, |rest| chances[rest]);
            chances[sum] = (chances[sum] + if_positive) / 2.0;
        }
    }
    let gains: isize = differences.iter().filter(|difference| **difference > 0).sum();
    let gains = gains.unsigned_abs();
    let tail: f64 = chances[..=gains.min(total - gains)].iter().sum();
    (2.0 * tail).min(1.0)
}

/// Returns the non-zero differences as multiples of a common fraction, unless the exact test would take too long.
fn integer_differences(pairs: &[Pair]) -> Option<Vec<isize>> {
    let differing = Vec::from_iter(pairs.iter().filter(|pair| !pair.is_tie()));
    let mut denominator: usize = 1;
    for total in differing.iter().flat_map(|pair| [pair.first.total, pair.second.total]) {
        denominator = denominator.checked_mul(total / gcd(denominator, total))?;
        if denominator > MAX_COMMON_DENOMINATOR {
            return None;
        }
    }
    let numerator = |share: Share| (share.hits * (denominator / share.total)) as isize;
    let differences = Vec::from_iter(
        differing
            .iter()
            .map(|pair| numerator(pair.second) - numerator(pair.first)),
    );
    let total: u64 = differences
        .iter()
        .map(|difference| difference.unsigned_abs() as u64)
        .sum();
    if total.saturating_mul(differences.len() as u64) > MAX_EXACT_STEPS {
        return None;
    }
    Some(differences)
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// Estimates the p-value from random swaps. The seed is fixed, so that a report is the same each time.
fn sampled_p_value(pairs: &[Pair]) -> f64 {
    const SIGN_BIT: u64 = 1 << 63;
    let mut differences = Vec::from_iter(pairs.iter().map(Pair::difference));
    differences.retain(|difference| *difference != 0.0);
    let observed = differences.iter().sum::<f64>().abs();
    let mut random = 1u64;
    let mut at_least_as_large = 0;
    for _ in 0..DRAWS {
        let mut sum = 0.0;
        for difference in &differences {
            // This is Knuth's linear congruential generator, whose highest bit is its most random.
            random = random
                .wrapping_mul(6364136223846793005)
                .wrapping_add(1442695040888963407);
            sum += f64::from_bits(difference.to_bits() ^ (random & SIGN_BIT));
        }
        if sum.abs() >= observed - 1e-9 {
            at_least_as_large += 1;
        }
    }
    f64::from(at_least_as_large + 1) / f64::from(DRAWS + 1)
}

/// Applies Holm's correction for multiple tests. The values keep their order.
pub fn holm(p_values: &[f64]) -> Vec<f64> {
    let mut ascending = Vec::from_iter(0..p_values.len());
    ascending.sort_by(|&a, &b| p_values[a].total_cmp(&p_values[b]));
    let mut corrected = p_values.to_vec();
    let mut largest = 0.0f64;
    for (rank, index) in ascending.into_iter().enumerate() {
        let scaled = p_values[index] * (p_values.len() - rank) as f64;
        largest = largest.max(scaled.min(1.0));
        corrected[index] = largest;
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

    fn pairs(counts: impl IntoIterator<Item = [usize; 4]>) -> Vec<Pair> {
        counts
            .into_iter()
            .map(|[a, b, c, d]| Pair {
                first: Share { hits: a, total: b },
                second: Share { hits: c, total: d },
            })
            .collect()
    }

    fn binary(losses: usize, wins: usize, ties: usize) -> Vec<Pair> {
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
        let found = found.map(|(hits, total, k)| Share { hits, total }.pass_at(k).unwrap());
        assert_near(&found, &[0.8928571428571429, 0.8768844221105527, 0.01, 0.0, 1.0]);
        assert_eq!(Share { hits: 1, total: 4 }.pass_at(5), None);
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
        assert!((sampled_p_value(&pairs(few)) - 0.21875).abs() < 0.005);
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
