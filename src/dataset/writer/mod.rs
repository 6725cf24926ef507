//! Writes rows as JSON Lines, a JSON list or Parquet, by the file's name. The file appears once it is whole.

mod parquet;

use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Map, Value};
use tempfile::NamedTempFile;

use super::files::has_extension;
use crate::base::error::bad_input;

pub type Columns = Map<String, Value>;

pub struct RowWriter {
    path: PathBuf,
    staged: BufWriter<NamedTempFile>,
    format: Format,
}

/// The formats that cannot be written row by row hold the rows so far.
enum Format {
    JsonLines,
    JsonList(Vec<Columns>),
    Parquet(Vec<Columns>),
}

impl RowWriter {
    /// Tells whether `path` has the extension of a format that can be written.
    pub fn knows_the_name(path: &Path) -> bool {
        has_extension(path, &["jsonl", "json", "parquet"])
    }

    pub fn create(path: &Path) -> Result<Self> {
        let refusal = |why: &dyn std::fmt::Display| bad_input!("{}: {why}; choose another -o", path.display());
        // Renaming would replace a device.
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            return Err(refusal(&"is not a plain file"));
        }
        let staged = temporary_file_beside(path).map_err(|error| refusal(&error.kind()))?;
        let format = if has_extension(path, &["parquet"]) {
            Format::Parquet(Vec::new())
        } else if has_extension(path, &["json"]) {
            Format::JsonList(Vec::new())
        } else {
            Format::JsonLines
        };
        Ok(Self {
            path: path.to_owned(),
            staged: BufWriter::new(staged),
            format,
        })
    }

    pub fn add(&mut self, row: Columns) -> Result<()> {
        match &mut self.format {
            Format::JsonList(rows) | Format::Parquet(rows) => rows.push(row),
            Format::JsonLines => {
                writeln!(self.staged, "{}", Value::Object(row)).with_context(|| self.path.display().to_string())?;
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        let failure = format!("cannot write {}", self.path.display());
        self.write_and_rename().context(failure)
    }

    fn write_and_rename(mut self) -> Result<()> {
        match &self.format {
            Format::JsonLines => {}
            Format::JsonList(rows) => serde_json::to_writer_pretty(&mut self.staged, rows)?,
            Format::Parquet(rows) => parquet::write(rows, &mut self.staged)?,
        }
        self.staged.into_inner()?.persist(&self.path)?;
        Ok(())
    }
}

fn temporary_file_beside(path: &Path) -> std::io::Result<NamedTempFile> {
    let mut folder = std::path::absolute(path)?;
    folder.pop();
    std::fs::create_dir_all(&folder)?;
    tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(0o666))
        .tempfile_in(&folder)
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
        let rows: Vec<Value> = rows.iter().cycle().take(250).cloned().collect();
        let folder = tempfile::tempdir().unwrap();
        for name in ["a.jsonl", "a.json", "a.PARQUET"] {
            let mut writer = RowWriter::create(&folder.path().join(name)).unwrap();
            for row in &rows {
                writer.add(row.as_object().unwrap().clone()).unwrap();
            }
            writer.finish().unwrap();
            let mut read = Vec::new();
            let keep = |row: crate::dataset::rows::Row| {
                read.push(Value::Object(row.fields));
                Ok(())
            };
            crate::dataset::rows::read(&folder.path().join(name), keep).unwrap();
            assert_eq!(read, rows, "{name}");
        }
    }
}
