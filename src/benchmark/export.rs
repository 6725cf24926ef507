//! Writes the chosen rows of any kind of dataset as JSON Lines.

use std::io::Write;

use anyhow::Result;

use super::query::{Dataset, Query};
use super::table;
use crate::base::error::bad_input;
use crate::dataset::{files, source};
use crate::store::Store;

/// Reads the sources again, since an instance keeps only some of its row. `dataset` is what `query` gave.
pub fn write_rows(store: &Store, query: &Query, dataset: &Dataset, mut out: impl Write) -> Result<()> {
    let is_chosen = |id: &str| dataset.position(id).is_some();
    let mut count = 0;
    for source in query.sources {
        source::read(store, source, query.split, is_chosen, |row| {
            if is_chosen(&table::instance_id(&row)?) {
                count += 1;
                serde_json::to_writer(&mut out, &row.fields)?;
                out.write_all(b"\n")?;
            }
            Ok(())
        })?;
    }
    if count != dataset.instances.len() {
        let names = files::names(query.sources);
        return Err(bad_input!(
            "{names}: gave other rows when read again; give files, not a pipe"
        ));
    }
    Ok(out.flush()?)
}
