//! Writing rows as JSON Lines, a JSON list or Parquet, by the file's name. The file appears once it is whole.

use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use parquet::basic::{Compression, LogicalType, Repetition, Type as Physical};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type;
use serde_json::{Map, Value};
use tempfile::NamedTempFile;

use crate::base::error::bad_input;

pub type Columns = Map<String, Value>;

/// A reader holds one group in memory.
const ROWS_IN_A_GROUP: usize = 100;

pub struct RowWriter {
    path: PathBuf,
    staged: BufWriter<NamedTempFile>,
    /// The rows so far, unless they are written as they come.
    held: Option<Vec<Columns>>,
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

impl RowWriter {
    pub fn knows_the_name(path: &Path) -> bool {
        ["jsonl", "json", "parquet"]
            .iter()
            .any(|known| has_extension(path, known))
    }

    pub fn create(path: &Path) -> Result<Self> {
        let refusal = |why: &dyn std::fmt::Display| bad_input!("{}: {why}; choose another -o", path.display());
        // Renaming would replace a device.
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            return Err(refusal(&"is not a plain file"));
        }
        let folder = std::path::absolute(path)?
            .parent()
            .map(Path::to_owned)
            .unwrap_or_default();
        let mut staging = tempfile::Builder::new();
        staging.permissions(PermissionsExt::from_mode(0o666));
        let staged = std::fs::create_dir_all(&folder).and_then(|()| staging.tempfile_in(&folder));
        let staged = BufWriter::new(staged.map_err(|error| refusal(&error.kind()))?);
        let is_held = has_extension(path, "parquet") || has_extension(path, "json");
        Ok(Self {
            path: path.to_owned(),
            staged,
            held: is_held.then(Vec::new),
        })
    }

    pub fn add(&mut self, row: Columns) -> Result<()> {
        match &mut self.held {
            Some(held) => held.push(row),
            None => writeln!(self.staged, "{}", Value::Object(row)).with_context(|| self.path.display().to_string())?,
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        let Self { path, mut staged, held } = self;
        let write = || {
            match held {
                Some(rows) if has_extension(&path, "parquet") => write_parquet(&rows, &mut staged)?,
                Some(rows) => serde_json::to_writer_pretty(&mut staged, &rows)?,
                None => {}
            }
            anyhow::Ok(staged.into_inner()?.persist(&path).map(drop)?)
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Flag,
    Integer,
    Real,
    Texts,
    /// Whatever else is in such a column is written as JSON, as the benchmarks do with their lists.
    Text,
}

impl Kind {
    fn of(values: &[&Value]) -> Self {
        type Is = fn(&Value) -> bool;
        let all = |is: Is| values.iter().any(|it| is(it)) && values.iter().all(|it| it.is_null() || is(it));
        let is_texts = |value: &Value| value.as_array().is_some_and(|items| items.iter().all(Value::is_string));
        let tests: [(Is, _); 4] = [
            (Value::is_boolean, Self::Flag),
            (Value::is_i64, Self::Integer),
            (Value::is_number, Self::Real),
            (is_texts, Self::Texts),
        ];
        tests
            .into_iter()
            .find(|(is, _)| all(*is))
            .map_or(Self::Text, |(_, kind)| kind)
    }

    fn field(self, name: &str) -> parquet::errors::Result<Type> {
        let plain = |physical| Type::primitive_type_builder(name, physical).with_repetition(Repetition::OPTIONAL);
        let group = |name, repetition, member: Type| {
            Type::group_type_builder(name)
                .with_repetition(repetition)
                .with_fields(vec![member.into()])
        };
        match self {
            Self::Flag => plain(Physical::BOOLEAN).build(),
            Self::Integer => plain(Physical::INT64).build(),
            Self::Real => plain(Physical::DOUBLE).build(),
            Self::Text => plain(Physical::BYTE_ARRAY)
                .with_logical_type(Some(LogicalType::String))
                .build(),
            Self::Texts => {
                let list = group("list", Repetition::REPEATED, Self::Text.field("element")?).build()?;
                group(name, Repetition::OPTIONAL, list)
                    .with_logical_type(Some(LogicalType::List))
                    .build()
            }
        }
    }

    fn write(self, values: &[&Value], out: &mut SerializedColumnWriter) -> parquet::errors::Result<usize> {
        fn plain<T: DataType>(
            values: &[&Value],
            out: &mut SerializedColumnWriter,
            convert: impl Fn(&Value) -> Option<T::T>,
        ) -> parquet::errors::Result<usize> {
            let levels: Vec<i16> = values.iter().map(|value| (!value.is_null()).into()).collect();
            let present: Vec<T::T> = values
                .iter()
                .filter(|it| !it.is_null())
                .filter_map(|it| convert(it))
                .collect();
            out.typed::<T>().write_batch(&present, Some(&levels), None)
        }
        let text = |value: &Value| {
            value
                .as_str()
                .map_or_else(|| value.to_string().as_str().into(), ByteArray::from)
        };
        match self {
            Self::Flag => plain::<BoolType>(values, out, Value::as_bool),
            Self::Integer => plain::<Int64Type>(values, out, Value::as_i64),
            Self::Real => plain::<DoubleType>(values, out, Value::as_f64),
            Self::Text => plain::<ByteArrayType>(values, out, |value| Some(text(value))),
            Self::Texts => {
                // A definition level tells a null (0) and an empty list (1) from an element (3).
                let (mut items, mut defined, mut repeated) = (Vec::new(), Vec::new(), Vec::new());
                for value in values {
                    let own = value.as_array().map_or(&[][..], Vec::as_slice);
                    items.extend(own.iter().map(text));
                    defined.extend(
                        own.iter()
                            .map(|_| 3)
                            .chain(own.is_empty().then_some(i16::from(!value.is_null()))),
                    );
                    repeated.extend((0..own.len().max(1)).map(|at| i16::from(at > 0)));
                }
                out.typed::<ByteArrayType>()
                    .write_batch(&items, Some(&defined), Some(&repeated))
            }
        }
    }
}

fn write_parquet(rows: &[Columns], out: impl Write + Send) -> Result<()> {
    fn column<'a>(rows: &'a [Columns], name: &str) -> Vec<&'a Value> {
        rows.iter().map(|row| row.get(name).unwrap_or(&Value::Null)).collect()
    }
    let mut seen = std::collections::HashSet::new();
    // A file of no rows still needs a column.
    let names = rows
        .iter()
        .flat_map(Columns::keys)
        .map(String::as_str)
        .chain(["instance_id"]);
    let kinds: Vec<_> = names
        .filter(|name| seen.insert(*name))
        .map(|it| (it, Kind::of(&column(rows, it))))
        .collect();
    let fields = kinds
        .iter()
        .map(|(name, kind)| Ok(kind.field(name)?.into()))
        .collect::<Result<_>>()?;
    let schema = Type::group_type_builder("schema").with_fields(fields).build()?;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = SerializedFileWriter::new(out, schema.into(), properties.into())?;
    for rows in rows.chunks(ROWS_IN_A_GROUP) {
        let mut group = writer.next_row_group()?;
        for (name, kind) in &kinds {
            let mut out = group.next_column()?.context("the schema has every column")?;
            kind.write(&column(rows, name), &mut out)?;
            out.close()?;
        }
        group.close()?;
    }
    Ok(writer.close().map(drop)?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_format_reads_back() {
        let rows = [
            json!({"instance_id": "é", "n": 1, "x": 0.5, "on": true, "list": ["a", "b"]}),
            json!({"instance_id": "b", "n": null, "x": null, "on": null, "list": []}),
            json!({"instance_id": "c", "n": 3, "x": 1.5, "on": false, "list": null}),
        ];
        let (folder, rows) = (
            tempfile::tempdir().unwrap(),
            Vec::from_iter(rows.iter().cycle().take(250).cloned()),
        );
        for name in ["a.jsonl", "a.json", "a.PARQUET"] {
            let mut writer = RowWriter::create(&folder.path().join(name)).unwrap();
            rows.iter()
                .for_each(|row| writer.add(row.as_object().unwrap().clone()).unwrap());
            writer.finish().unwrap();
            let mut read = Vec::new();
            let keep = |row: super::super::rows::Row| {
                read.push(Value::Object(row.fields));
                Ok(())
            };
            super::super::rows::read(&folder.path().join(name), keep).unwrap();
            assert_eq!(read, rows, "{name}");
        }
    }
}
