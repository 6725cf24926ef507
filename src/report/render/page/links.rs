//! Where the page's links lead: to a view of its own lists, to a transcript, or to the command that prints a log.

use std::path::{Path, PathBuf};

use url::{Url, form_urlencoded};

use crate::base::text::{printable, shell_quote};
use crate::report::analysis::Origin;

/// Returns the address of a view. The keys are `at`, `result` and the names of the controls in page.html.
pub fn to_view(keys: &[(&str, &str)]) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    format!("#{}", query.extend_pairs(keys).finish())
}

/// Returns the address of an entry's results, filtered by one more control.
pub fn to_results_of(entry: usize, control: &str, value: &str) -> String {
    to_view(&[("at", "results"), ("entry", &entry.to_string()), (control, value)])
}

/// Returns a web address as it is. A file's address starts from the `page`, so that the two can be copied together.
pub fn to_transcript(transcript: &str, origin: &Origin, page: Option<&Path>) -> Option<String> {
    if let Ok(address) = Url::parse(transcript) {
        // A journal may be a stranger's, and other schemes can run code.
        return matches!(address.scheme(), "http" | "https").then(|| address.into());
    }
    let file = Url::from_file_path(find_transcript(Path::new(transcript), origin)?).ok()?;
    let relative = page.and_then(|page| Url::from_file_path(page).ok()?.make_relative(&file));
    match relative {
        // Without the dot, a folder with a colon in its name would be read as a scheme.
        Some(relative) => Some(format!("./{relative}")),
        None => Some(file.into()),
    }
}

/// Returns the transcript where it was, or else in the run's folder, which may have been moved with it.
fn find_transcript(recorded: &Path, origin: &Origin) -> Option<PathBuf> {
    if recorded.is_file() {
        return Some(recorded.to_owned());
    }
    let (out, _) = origin.out_and_run_id()?;
    // A file's name alone is not enough, since every attempt's transcript has the same one.
    let endings = recorded
        .ancestors()
        .skip(2)
        .filter_map(|folder| recorded.strip_prefix(folder).ok());
    let longest = endings
        .map(|ending| out.join(ending))
        .filter(|path| path.is_file())
        .last()?;
    longest.canonicalize().ok()
}

/// Returns the start of the command that prints a candidate's files. It works from any folder.
pub fn logs_command(origin: &Origin) -> Option<String> {
    let (out, run_id) = origin.out_and_run_id()?;
    let out = out.canonicalize().ok()?;
    let out = shell_quote(&out.to_string_lossy());
    Some(printable(&format!(
        "proofbox logs {out} --run-id={}",
        shell_quote(run_id)
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transcripts_link_cannot_run_code() {
        let folder = tempfile::tempdir().unwrap();
        let origin = Origin::Folder(folder.path().to_owned());
        let page = folder.path().join("page.html");
        let link = |transcript: &str| to_transcript(transcript, &origin, Some(&page));
        assert_eq!(link("javascript:alert(1)"), None);
        assert_eq!(link("https://example.com/a b").unwrap(), "https://example.com/a%20b");

        let file = folder.path().join("javascript:alert(1) #?");
        assert_eq!(link(file.to_str().unwrap()), None);
        std::fs::write(&file, "").unwrap();
        assert_eq!(link(file.to_str().unwrap()).unwrap(), "./javascript:alert(1)%20%23%3F");
    }
}
