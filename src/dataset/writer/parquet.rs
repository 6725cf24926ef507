//! Writes rows as Parquet, choosing each column's type from its values.

use std::collections::HashSet;
use std::io::Write;

use anyhow::{Context, Result};
use parquet::basic::{Compression, LogicalType, Repetition, Type as Physical};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type;
use serde_json::{Map, Value};

type Row = Map<String, Value>;

/// Groups are small, because a reader holds a whole one in memory.
const ROWS_IN_A_GROUP: usize = 100;

pub fn write(rows: &[Row], out: impl Write + Send) -> Result<()> {
    let columns = columns_of(rows);
    let fields = columns
        .iter()
        .map(|column| Ok(column.kind.field(column.name)?.into()))
        .collect::<Result<_>>()?;
    let schema = Type::group_type_builder("schema").with_fields(fields).build()?;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer = SerializedFileWriter::new(out, schema.into(), properties.into())?;
    for rows in rows.chunks(ROWS_IN_A_GROUP) {
        let mut group = writer.next_row_group()?;
        for column in &columns {
            let mut out = group.next_column()?.context("the schema has every column")?;
            column.kind.write(&values_of(rows, column.name), &mut out)?;
            out.close()?;
        }
        group.close()?;
    }
    writer.close()?;
    Ok(())
}

struct Column<'a> {
    name: &'a str,
    kind: Kind,
}

/// Returns the columns of `rows` in the order of their first appearance.
fn columns_of(rows: &[Row]) -> Vec<Column<'_>> {
    let mut seen = HashSet::new();
    rows.iter()
        .flat_map(Row::keys)
        .map(String::as_str)
        // A file of no rows still needs a column.
        .chain(["instance_id"])
        .filter(|name| seen.insert(*name))
        .map(|name| Column {
            name,
            kind: Kind::of(&values_of(rows, name)),
        })
        .collect()
}

fn values_of<'a>(rows: &'a [Row], name: &str) -> Vec<&'a Value> {
    rows.iter().map(|row| row.get(name).unwrap_or(&Value::Null)).collect()
}

#[derive(Clone, Copy)]
enum Kind {
    Boolean,
    Integer,
    Float,
    StringList,
    /// Anything else in such a column is written as JSON, as the benchmarks do with their lists.
    String,
}

impl Kind {
    fn of(values: &[&Value]) -> Self {
        let all = |is: fn(&Value) -> bool| {
            values.iter().any(|value| is(value)) && values.iter().all(|value| value.is_null() || is(value))
        };
        if all(Value::is_boolean) {
            Self::Boolean
        } else if all(Value::is_i64) {
            Self::Integer
        } else if all(Value::is_number) {
            Self::Float
        } else if all(|value| value.as_array().is_some_and(|items| items.iter().all(Value::is_string))) {
            Self::StringList
        } else {
            Self::String
        }
    }

    fn field(self, name: &str) -> parquet::errors::Result<Type> {
        let scalar = |physical| Type::primitive_type_builder(name, physical).with_repetition(Repetition::OPTIONAL);
        let group = |name, repetition, member: Type| {
            Type::group_type_builder(name)
                .with_repetition(repetition)
                .with_fields(vec![member.into()])
        };
        match self {
            Self::Boolean => scalar(Physical::BOOLEAN).build(),
            Self::Integer => scalar(Physical::INT64).build(),
            Self::Float => scalar(Physical::DOUBLE).build(),
            Self::String => scalar(Physical::BYTE_ARRAY)
                .with_logical_type(Some(LogicalType::String))
                .build(),
            Self::StringList => {
                let list = group("list", Repetition::REPEATED, Self::String.field("element")?).build()?;
                group(name, Repetition::OPTIONAL, list)
                    .with_logical_type(Some(LogicalType::List))
                    .build()
            }
        }
    }

    fn write(self, values: &[&Value], out: &mut SerializedColumnWriter) -> Result<()> {
        match self {
            Self::Boolean => write_scalars::<BoolType>(values, out, Value::as_bool),
            Self::Integer => write_scalars::<Int64Type>(values, out, Value::as_i64),
            Self::Float => write_scalars::<DoubleType>(values, out, Value::as_f64),
            Self::String => write_scalars::<ByteArrayType>(values, out, |value| Some(to_bytes(value))),
            Self::StringList => write_string_lists(values, out),
        }
    }
}

fn write_scalars<T: DataType>(
    values: &[&Value],
    out: &mut SerializedColumnWriter,
    convert: fn(&Value) -> Option<T::T>,
) -> Result<()> {
    let definition_levels: Vec<i16> = values.iter().map(|value| i16::from(!value.is_null())).collect();
    let present: Vec<T::T> = values
        .iter()
        .copied()
        .filter(|value| !value.is_null())
        .filter_map(convert)
        .collect();
    out.typed::<T>().write_batch(&present, Some(&definition_levels), None)?;
    Ok(())
}

fn write_string_lists(values: &[&Value], out: &mut SerializedColumnWriter) -> Result<()> {
    // These are Parquet's definition levels for an optional list of optional elements.
    const NULL: i16 = 0;
    const EMPTY_LIST: i16 = 1;
    const ELEMENT: i16 = 3;
    let mut elements = Vec::new();
    let mut definition_levels = Vec::new();
    // A repetition level of 0 starts a row, and 1 goes on with its list.
    let mut repetition_levels = Vec::new();
    for value in values {
        let list = value.as_array().map_or(&[][..], Vec::as_slice);
        if list.is_empty() {
            definition_levels.push(if value.is_null() { NULL } else { EMPTY_LIST });
            repetition_levels.push(0);
        }
        for (index, element) in list.iter().enumerate() {
            elements.push(to_bytes(element));
            definition_levels.push(ELEMENT);
            repetition_levels.push(i16::from(index > 0));
        }
    }
    out.typed::<ByteArrayType>()
        .write_batch(&elements, Some(&definition_levels), Some(&repetition_levels))?;
    Ok(())
}

fn to_bytes(value: &Value) -> ByteArray {
    match value {
        Value::String(text) => text.as_str().into(),
        other => other.to_string().as_str().into(),
    }
}
