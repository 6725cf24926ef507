//! Chooses the candidates that `--audit` grades a second time.

use std::collections::HashSet;

use crate::base::digest::Digest;
use crate::dataset::Candidate;
use crate::store::writer_name;

/// Returns the indexes of a `share` of the candidates that have a patch, rounded up. Each run draws other ones.
pub fn sample(candidates: &[&Candidate], share: f64) -> HashSet<usize> {
    let with_patches = candidates.iter().filter(|candidate| !candidate.patch.is_empty());
    let mut indexes: Vec<usize> = with_patches.map(|candidate| candidate.index).collect();
    // The small allowance is for rounding errors. Without it, 0.07 of 100 would be 8.
    let count = (indexes.len() as f64 * share * (1.0 - 1e-12)).ceil() as usize;
    if count > 0 {
        indexes.sort_by_cached_key(|index| Digest::of_json(&(writer_name(), index)));
    }
    indexes.into_iter().take(count).collect()
}
