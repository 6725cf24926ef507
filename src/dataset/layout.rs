//! Which files of a folder, or of a repository on Hugging Face, hold a split.

use std::path::Path;

use super::files::has_extension;
use crate::base::text::one_line;

pub const DEFAULT_SPLIT: &str = "test";
const USUAL_SPLITS: [&str; 5] = [DEFAULT_SPLIT, "train", "dev", "validation", "valid"];
/// Where rows are there in several forms, the first is read.
const FORMS: [&[&str]; 3] = [&["parquet"], &["jsonl", "ndjson"], &["json"]];

struct File<'a> {
    path: &'a str,
    /// Without a leading `data`.
    folder: &'a str,
    stem: &'a str,
}

impl<'a> File<'a> {
    fn new(path: &'a str) -> Option<Self> {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        let folder = if folder == "data" {
            ""
        } else {
            folder.strip_prefix("data/").unwrap_or(folder)
        };
        let stem = name.rsplit_once('.')?.0;
        let is_metadata = matches!(stem, "dataset_info" | "dataset_infos" | "dataset_dict" | "state");
        (has_extension(Path::new(path), &FORMS.concat()) && !is_metadata && !name.starts_with('.')).then_some(Self {
            path,
            folder,
            stem,
        })
    }

    /// The split and the number of shards in `test-00000-of-00002`.
    fn shard(&self) -> Option<(&'a str, usize)> {
        let (front, back) = self.stem.rsplit_once("-of-")?;
        let (split, _) = front
            .rsplit_once('-')
            .filter(|(_, index)| index.parse::<usize>().is_ok())?;
        Some((split, back.split('-').next()?.parse().ok()?))
    }

    fn is_named(&self, split: &str) -> bool {
        self.folder.is_empty()
            && self
                .shard()
                .map_or(self.stem, |(split, _)| split)
                .eq_ignore_ascii_case(split)
    }

    fn mentions(&self, split: &str) -> bool {
        let mut words = self.stem.split(['-', '_', '.']);
        self.folder.is_empty() && !self.is_one_repository() && words.any(|word| word.eq_ignore_ascii_case(split))
    }

    /// Multi-SWE-bench's `<org>__<repo>_dataset.jsonl`, which it keeps in a folder for each language.
    fn is_one_repository(&self) -> bool {
        self.stem.contains("__") && self.stem.ends_with("_dataset")
    }
}

/// `paths` are relative. The error says what is there instead.
pub fn files_of_split<'a>(paths: &'a [String], split: &str) -> Result<Vec<&'a str>, String> {
    let files: Vec<File> = paths.iter().filter_map(|path| File::new(path)).collect();
    let has_splits = USUAL_SPLITS.iter().any(|split| !named_for(&files, split).is_empty());
    let mut found = named_for(&files, split);
    if !has_splits && split.eq_ignore_ascii_case(DEFAULT_SPLIT) {
        let is_c = |file: &File| file.is_one_repository() && matches!(file.folder, "c" | "cpp");
        found = first_match(&files, &[&is_c, &|file| file.folder.is_empty()]);
    }
    match found
        .iter()
        .filter_map(|file| file.shard())
        .find(|(_, count)| *count > found.len())
    {
        Some((_, count)) => Err(format!(
            "has {} of the {count} files of the split; fetch the rest",
            found.len()
        )),
        None if files.is_empty() => Err("holds no Parquet, JSON or JSON Lines file, and no task.yaml".into()),
        None if found.is_empty() => {
            let there = one_line(&files.iter().map(|file| file.path).collect::<Vec<_>>().join(", "), 300);
            Err(format!(
                "has no split {split:?}; choose one with --split, or name a file. It holds {there}"
            ))
        }
        None => Ok(found.iter().map(|file| file.path).collect()),
    }
}

fn named_for<'f, 'a>(files: &'f [File<'a>], split: &str) -> Vec<&'f File<'a>> {
    let is_inside = |file: &File| file.folder.eq_ignore_ascii_case(split);
    first_match(
        files,
        &[&|file| file.is_named(split), &is_inside, &|file| file.mentions(split)],
    )
}

/// What the first rule that matches any file does match, in the first form that it is there in.
fn first_match<'f, 'a>(files: &'f [File<'a>], rules: &[&dyn Fn(&File) -> bool]) -> Vec<&'f File<'a>> {
    let matches = rules.iter().flat_map(|rule| {
        FORMS.map(|form| {
            Vec::from_iter(
                files
                    .iter()
                    .filter(|file| rule(file) && has_extension(Path::new(file.path), form)),
            )
        })
    });
    matches.into_iter().find(|found| !found.is_empty()).unwrap_or_default()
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
