//! Finds the instance that an image's name stands for.

use anyhow::Result;

use crate::base::error::bad_input;
use crate::dataset::{self, Draft, Instance, Query};
use crate::store::Store;

/// The columns in which mini-swe-agent looks for a row's image.
const IMAGE_COLUMNS: [&str; 2] = ["image_name", "docker_image"];

/// Returns the position of `image`'s instance among `instances`, which are the rows that `query` gives.
///
/// The name may follow a benchmark's rule, with any registry and tag, or be in a column of the row.
pub fn find_instance(store: &Store, query: &Query, instances: &[Instance], image: &str) -> Result<usize> {
    if let Some(position) = instances.iter().position(|instance| is_named_after(image, instance)) {
        return Ok(position);
    }
    let has_it_in_a_column = |row: &Draft| {
        let mut names = IMAGE_COLUMNS.iter().filter_map(|column| row.columns.get(*column));
        names.any(|name| name == image)
    };
    let position = dataset::read_drafts(store, query)?.iter().position(has_it_in_a_column);
    position.ok_or_else(|| bad_input!("{image} is the image of no instance that this stand-in was written for"))
}

fn is_named_after(image: &str, instance: &Instance) -> bool {
    let name_and_tag = image.rsplit('/').next().unwrap_or(image).to_lowercase();
    let name = name_and_tag.split(':').next().unwrap_or_default();
    let swe_bench_id = name.trim_start_matches("sweb.eval.x86_64.").replace("_1776_", "__");
    let multi_swe_bench_name = instance.pull_id().replace('/', "_m_");
    instance.image.as_deref() == Some(image)
        || instance.id.eq_ignore_ascii_case(&swe_bench_id)
        || multi_swe_bench_name.eq_ignore_ascii_case(&name_and_tag)
}
