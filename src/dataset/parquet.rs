//! Reads a Parquet file's rows as JSON objects. Memory holds a page or two of each column.

use std::cell::Cell;
use std::fs::File;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use anyhow::Result;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::{self, Field};
use serde_json::{Map, Value};

use super::rows::{MAX_VALUES, Row, from_bytes};
use crate::base::error::bad_input;
use crate::base::text::one_line;

/// Batches are small, because each row of a batch keeps its page in memory.
const BATCH_SIZE: usize = 8;

pub fn read(name: &str, file: File, mut each: impl FnMut(Row) -> Result<()>) -> Result<()> {
    let damaged = |why: String| {
        bad_input!(
            "{name}: cannot be read as Parquet ({}); fetch it again, or write it again with snappy or zstd compression",
            one_line(&why, 120)
        )
    };
    let reader = catch_panic(|| SerializedFileReader::new(file)).map_err(damaged)?;
    if let Some(column) = overfull_column(reader.metadata()) {
        return Err(bad_input!(
            "{name}: cannot be read as Parquet, since a row holds more than {MAX_VALUES} values, the limit; \
             write it again without the column `{}`",
            one_line(column, 60)
        ));
    }
    let mut rows = catch_panic(|| reader.get_row_iter(None))
        .map_err(damaged)?
        .with_batch_size(BATCH_SIZE);
    let mut count = 0;
    while let Some(fields) = catch_panic(|| rows.next().map(|row| object(&row?)).transpose()).map_err(damaged)? {
        count += 1;
        each(Row {
            place: format!("{name}, row {count}"),
            fields,
        })?;
    }
    let declared = reader.metadata().file_metadata().num_rows();
    if count != declared {
        return Err(damaged(format!("it has {count} of its {declared} rows")));
    }
    Ok(())
}

/// Returns the largest column of a row group whose rows hold more than [`MAX_VALUES`] on average.
///
/// A few bytes can stand for millions of values, and the decoder builds a whole row before we see any of it.
fn overfull_column(metadata: &ParquetMetaData) -> Option<&str> {
    let group = metadata.row_groups().iter().find(|group| {
        let values: i128 = group
            .columns()
            .iter()
            .map(|column| i128::from(column.num_values()))
            .sum();
        values > MAX_VALUES as i128 * i128::from(group.num_rows().max(1))
    })?;
    let largest = group.columns().iter().max_by_key(|column| column.num_values())?;
    largest.column_path().parts().first().map(String::as_str)
}

/// Runs `decode` and turns a panic into a quiet error, because the decoder meets some kinds of damage with one.
fn catch_panic<T>(decode: impl FnOnce() -> Result<T, ParquetError>) -> Result<T, String> {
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
    match result {
        Ok(decoded) => decoded.map_err(|error| error.to_string()),
        Err(_) => Err("its parts do not fit together".to_owned()),
    }
}

fn object(row: &record::Row) -> Result<Map<String, Value>, ParquetError> {
    row.get_column_iter()
        .map(|(name, field)| Ok((name.clone(), value(field)?)))
        .collect()
}

fn value(field: &Field) -> Result<Value, ParquetError> {
    Ok(match field {
        Field::Group(row) => object(row)?.into(),
        Field::ListInternal(list) => list.elements().iter().map(value).collect::<Result<_, _>>()?,
        Field::MapInternal(map) => map.entries().iter().map(member).collect::<Result<_, _>>()?,
        // Some writers do not mark text as text.
        Field::Bytes(bytes) => from_bytes(bytes.data()),
        // If it were simply widened, a version 1.7 would become 1.7000000476837158.
        Field::Float(number) => number.to_string().parse::<f64>().map_or(Value::Null, Value::from),
        other => other.to_json_value(),
    })
}

/// Converts one entry of a map, whose key may be of any type.
fn member((key, field): &(Field, Field)) -> Result<(String, Value), ParquetError> {
    let name = match value(key)? {
        Value::String(name) => name,
        other => other.to_string(),
    };
    Ok((name, value(field)?))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    #[test]
    fn a_small_file_of_very_many_values_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("rows.parquet");
        let mut writer = crate::dataset::RowWriter::create(&path).unwrap();
        let tokens = vec![""; super::MAX_VALUES].into();
        writer
            .add([("tokens".to_owned(), tokens)].into_iter().collect())
            .unwrap();
        writer.finish().unwrap();
        let error = super::read("f", std::fs::File::open(path).unwrap(), |_| Ok(())).unwrap_err();
        assert!(error.to_string().ends_with("without the column `tokens`"), "{error}");
    }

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
