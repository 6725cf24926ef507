//! The journal: result records as they finish, one file for each writer, so that a killed run loses none.

use std::io::{self, Write};
use std::path::Path;

use crate::grade::Record;
use crate::store::writer_name;

pub struct Journal(fs_err::File);

impl Journal {
    pub fn create(run_directory: &Path) -> io::Result<Self> {
        let folder = run_directory.join("journal");
        fs_err::create_dir_all(&folder)?;
        fs_err::File::create_new(folder.join(format!("{}.jsonl", writer_name()))).map(Self)
    }

    pub fn append(&mut self, record: &Record) -> io::Result<()> {
        self.0.write_all(record.to_line().as_bytes())
    }
}
