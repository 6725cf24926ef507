//! A Parquet file's rows as JSON objects. Memory holds a page or two of each column.

use std::cell::Cell;
use std::fs::File;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use anyhow::Result;
use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::{self, Field};
use serde_json::{Map, Value};

use super::rows::Row;
use crate::base::error::bad_input;
use crate::base::text::one_line;

/// Each row of a batch keeps its page alive.
const BATCH: usize = 8;

pub fn read(name: &str, file: File, mut each: impl FnMut(Row) -> Result<()>) -> Result<()> {
    let damaged = |why: String| {
        bad_input!(
            "{name}: cannot be read as Parquet ({}); fetch it again, or write it again with snappy or zstd compression",
            one_line(&why, 120)
        )
    };
    let reader = guarded(|| SerializedFileReader::new(file)).map_err(damaged)?;
    let mut rows = guarded(|| reader.get_row_iter(None))
        .map_err(damaged)?
        .with_batch_size(BATCH);
    let mut count = 0;
    while let Some(fields) = guarded(|| rows.next().map(|row| object(&row?)).transpose()).map_err(damaged)? {
        count += 1;
        each(Row {
            place: format!("{name}, row {count}"),
            fields,
        })?;
    }
    let declared = reader.metadata().file_metadata().num_rows();
    if count == declared {
        Ok(())
    } else {
        Err(damaged(format!("it has {count} of its {declared} rows")))
    }
}

/// The decoder meets some kinds of damage with a panic.
fn guarded<T>(decode: impl FnOnce() -> Result<T, ParquetError>) -> Result<T, String> {
    thread_local!(static IS_DECODING: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_DECODING.get() {
                report(panic)
            }
        }));
    });
    IS_DECODING.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(decode));
    IS_DECODING.set(false);
    result
        .map_err(|_| "its parts do not fit together".to_owned())?
        .map_err(|error| error.to_string())
}

fn object(row: &record::Row) -> Result<Map<String, Value>, ParquetError> {
    row.get_column_iter()
        .map(|(name, field)| Ok((name.clone(), value(field)?)))
        .collect()
}

fn value(field: &Field) -> Result<Value, ParquetError> {
    let entry = |(key, field): &(Field, Field)| {
        let key = value(key)?;
        Ok((
            key.as_str().map_or_else(|| key.to_string(), str::to_owned),
            value(field)?,
        ))
    };
    Ok(match field {
        Field::Group(row) => object(row)?.into(),
        Field::ListInternal(list) => list.elements().iter().map(value).collect::<Result<_, _>>()?,
        Field::MapInternal(map) => map.entries().iter().map(entry).collect::<Result<_, ParquetError>>()?,
        // Some writers do not mark text as text. Other bytes become numbers, which no column of ours accepts.
        Field::Bytes(bytes) => std::str::from_utf8(bytes.data()).map_or_else(|_| bytes.data().into(), Value::from),
        // Widened as it is, a version 1.7 would be 1.7000000476837158.
        Field::Float(number) => number.to_string().parse::<f64>().map_or(Value::Null, Value::from),
        other => other.to_json_value(),
    })
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn damage_is_an_error_that_names_the_file(changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4)) {
            let mut bytes = include_bytes!("../../tests/parquet/maps.parquet").to_vec();
            changes.iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = *byte);
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(&bytes).unwrap();
            if let Err(error) = super::read("f", file, |_| Ok(())) {
                prop_assert!(error.to_string().starts_with("f: cannot be read as Parquet"));
            }
        }
    }
}
