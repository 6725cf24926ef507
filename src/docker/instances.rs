//! Finds the instance that an image's name stands for.

use anyhow::Result;

use crate::benchmark::{self, Draft, Instance, Query};
use crate::store::Store;

/// The columns in which mini-swe-agent looks for a row's image.
const IMAGE_COLUMNS: [&str; 2] = ["image_name", "docker_image"];

/// Returns the position of `image`'s instance among `instances`, which are the rows that `query` gives.
///
/// The name may follow a benchmark's rule, with any registry and tag, or be in a column of the row.
pub fn find_instance(store: &Store, query: &Query, instances: &[Instance], image: &str) -> Result<Option<usize>> {
    if let Some(position) = instances.iter().position(|instance| instance.is_named_by_image(image)) {
        return Ok(Some(position));
    }
    // The other benchmarks' rows name their own images, and cannot be read as drafts.
    if !instances
        .iter()
        .all(|instance| instance.dialect.rules().rows_can_be_written)
    {
        return Ok(None);
    }
    let has_it_in_a_column = |row: &Draft| {
        let mut names = IMAGE_COLUMNS.iter().filter_map(|column| row.columns.get(*column));
        names.any(|name| name == image)
    };
    Ok(benchmark::read_drafts(store, query)?
        .iter()
        .position(has_it_in_a_column))
}
