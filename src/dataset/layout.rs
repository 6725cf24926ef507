//! Tells which files of a folder, or of a repository on Hugging Face, hold a split.

use std::path::Path;

use super::files::{has_extension, names};

pub const DEFAULT_SPLIT: &str = "test";
const USUAL_SPLITS: [&str; 5] = [DEFAULT_SPLIT, "train", "dev", "validation", "valid"];
/// The extensions of each file format. If the rows are there in several formats, the first is read.
const FORMATS: [&[&str]; 3] = [&["parquet"], &["jsonl", "ndjson"], &["json"]];
/// The `datasets` package writes these JSON files beside the rows.
const METADATA: [&str; 4] = ["dataset_info", "dataset_infos", "dataset_dict", "state"];

/// A file that may hold rows.
struct File<'a> {
    path: &'a str,
    /// Its folder, without a leading `data`.
    folder: &'a str,
    stem: &'a str,
}

/// What a name such as `test-00000-of-00002` says.
struct Shard<'a> {
    split: &'a str,
    total: usize,
}

impl<'a> File<'a> {
    fn new(path: &'a str) -> Option<Self> {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        let (stem, _) = name.rsplit_once('.')?;
        if !has_extension(Path::new(path), &FORMATS.concat()) || METADATA.contains(&stem) || name.starts_with('.') {
            return None;
        }
        let folder = match folder {
            "data" => "",
            _ => folder.strip_prefix("data/").unwrap_or(folder),
        };
        Some(Self { path, folder, stem })
    }

    fn shard(&self) -> Option<Shard<'a>> {
        let (front, back) = self.stem.rsplit_once("-of-")?;
        let (split, index) = front.rsplit_once('-')?;
        index.parse::<usize>().ok()?;
        let total = back.split('-').next()?.parse().ok()?;
        Some(Shard { split, total })
    }

    fn is_named(&self, split: &str) -> bool {
        let name = self.shard().map_or(self.stem, |shard| shard.split);
        self.folder.is_empty() && name.eq_ignore_ascii_case(split)
    }

    fn mentions(&self, split: &str) -> bool {
        let mut words = self.stem.split(['-', '_', '.']);
        self.folder.is_empty() && !self.is_one_repository() && words.any(|word| word.eq_ignore_ascii_case(split))
    }

    /// Tells whether this is Multi-SWE-bench's `<org>__<repo>_dataset.jsonl`, which is kept in a folder for its language.
    fn is_one_repository(&self) -> bool {
        self.stem.contains("__") && self.stem.ends_with("_dataset")
    }
}

/// Returns those of the relative `paths` that hold `split`. The error says what is there instead.
pub fn files_of_split<'a>(paths: &'a [String], split: &str) -> Result<Vec<&'a str>, String> {
    let files: Vec<File> = paths.iter().filter_map(|path| File::new(path)).collect();
    if files.is_empty() {
        return Err("holds no Parquet, JSON or JSON Lines file, and no task.yaml".into());
    }
    let has_splits = USUAL_SPLITS.iter().any(|split| !named_for(&files, split).is_empty());
    let found = if !has_splits && split.eq_ignore_ascii_case(DEFAULT_SPLIT) {
        let is_c_or_cpp = |file: &File| file.is_one_repository() && matches!(file.folder, "c" | "cpp");
        first_match(&files, &[&is_c_or_cpp, &|file| file.folder.is_empty()])
    } else {
        named_for(&files, split)
    };
    if found.is_empty() {
        let paths: Vec<&str> = files.iter().map(|file| file.path).collect();
        return Err(format!(
            "has no split {split:?}; choose one with --split, or name a file. It holds {}",
            names(&paths)
        ));
    }
    let mut totals = found.iter().filter_map(|file| file.shard()).map(|shard| shard.total);
    if let Some(total) = totals.find(|&total| total > found.len()) {
        return Err(format!(
            "has {} of the {total} files of the split; fetch the rest",
            found.len()
        ));
    }
    Ok(found.iter().map(|file| file.path).collect())
}

fn named_for<'f, 'a>(files: &'f [File<'a>], split: &str) -> Vec<&'f File<'a>> {
    let is_inside = |file: &File| file.folder.eq_ignore_ascii_case(split);
    first_match(
        files,
        &[&|file| file.is_named(split), &is_inside, &|file| file.mentions(split)],
    )
}

/// Returns the files of the first rule that matches any, in the first format that they come in.
fn first_match<'f, 'a>(files: &'f [File<'a>], rules: &[&dyn Fn(&File) -> bool]) -> Vec<&'f File<'a>> {
    for rule in rules {
        for extensions in FORMATS {
            let found: Vec<&File> = files
                .iter()
                .filter(|file| rule(file) && has_extension(Path::new(file.path), extensions))
                .collect();
            if !found.is_empty() {
                return found;
            }
        }
    }
    Vec::new()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_split_is_found_in_every_usual_layout() {
        let multi = "c/a__b_dataset.jsonl cpp/c__test_dataset.jsonl go/e__f_dataset.jsonl README.md";
        for (paths, split, expected) in [
            ("dev.parquet test.parquet test.jsonl", "test", Ok("test.parquet")),
            (
                "data/test.parquet data/test_lite.parquet",
                "test",
                Ok("data/test.parquet"),
            ),
            (
                "data/a-b-00000-of-00001-9f.parquet data/a-00000-of-00001.parquet",
                "a",
                Ok("data/a-00000-of-00001.parquet"),
            ),
            ("data/test-00001-of-00002.parquet", "test", Err("has 1 of the 2 files")),
            (
                "test/0.JSONL test/1.jsonl dev/0.jsonl",
                "test",
                Ok("test/0.JSONL test/1.jsonl"),
            ),
            ("rows_test.json rows_train.json", "test", Ok("rows_test.json")),
            ("a.jsonl b.jsonl notes.json ._a.jsonl", "test", Ok("a.jsonl b.jsonl")),
            (
                "a__test_dataset.jsonl b__c_dataset.jsonl",
                "test",
                Ok("a__test_dataset.jsonl b__c_dataset.jsonl"),
            ),
            ("a.jsonl", "dev", Err("has no split \"dev\"")),
            (
                "data/train-00000-of-00001.parquet",
                "test",
                Err("has no split \"test\""),
            ),
            (multi, "test", Ok("c/a__b_dataset.jsonl cpp/c__test_dataset.jsonl")),
            (multi, "go", Ok("go/e__f_dataset.jsonl")),
            (
                "test/dataset_info.json test/state.json",
                "test",
                Err("holds no Parquet"),
            ),
        ] {
            let paths: Vec<String> = paths.split(' ').map(String::from).collect();
            match (super::files_of_split(&paths, split), expected) {
                (Ok(found), Ok(expected)) => assert_eq!(found.join(" "), expected),
                (Err(why), Err(start)) => assert!(why.starts_with(start), "{why}"),
                (found, _) => panic!("{paths:?}: {found:?}"),
            }
        }
    }
}
