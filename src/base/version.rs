//! Version order, by Debian's rules. They also suit release tags such as `jq-1.6` and `7.0.15`.

use std::cmp::Ordering;

/// Orders two Debian package versions: `[epoch:]upstream[-revision]`.
pub fn compare_debian(a: &str, b: &str) -> Ordering {
    fn parts(version: &str) -> (&str, &str, &str) {
        let (epoch, rest) = version.split_once(':').unwrap_or(("0", version));
        let (upstream, revision) = rest.rsplit_once('-').unwrap_or((rest, "0"));
        (epoch, upstream, revision)
    }
    let (a, b) = (parts(a), parts(b));
    compare(a.0, b.0)
        .then_with(|| compare(a.1, b.1))
        .then_with(|| compare(a.2, b.2))
}

/// Compares runs of digits as numbers and the text between them by [`weight`].
pub fn compare(a: &str, b: &str) -> Ordering {
    let (mut a, mut b) = (a.as_bytes(), b.as_bytes());
    while !a.is_empty() || !b.is_empty() {
        let (text_a, text_b) = (
            take(&mut a, |c| !c.is_ascii_digit()),
            take(&mut b, |c| !c.is_ascii_digit()),
        );
        let weights = |i: usize| (weight(text_a.get(i)), weight(text_b.get(i)));
        if let Some((x, y)) = (0..text_a.len().max(text_b.len())).map(weights).find(|(x, y)| x != y) {
            return x.cmp(&y);
        }
        take(&mut a, |c| c == b'0');
        take(&mut b, |c| c == b'0');
        let (x, y) = (
            take(&mut a, |c| c.is_ascii_digit()),
            take(&mut b, |c| c.is_ascii_digit()),
        );
        if x != y {
            return (x.len(), x).cmp(&(y.len(), y));
        }
    }
    Ordering::Equal
}

fn take<'a>(bytes: &mut &'a [u8], wanted: impl Fn(u8) -> bool) -> &'a [u8] {
    let (run, rest) = bytes.split_at(bytes.iter().position(|&c| !wanted(c)).unwrap_or(bytes.len()));
    *bytes = rest;
    run
}

/// A tilde sorts before even the end of the text; letters sort before punctuation.
fn weight(byte: Option<&u8>) -> i32 {
    match byte {
        Some(b'~') => -1,
        None => 0,
        Some(&letter) if letter.is_ascii_alphabetic() => letter.into(),
        Some(&other) => i32::from(other) + 256,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_sort_as_dpkg_sorts_them() {
        let ascending = [
            "1.0~rc1",
            "1.0",
            "1.0-1",
            "1.0-1+deb12u2",
            "1.0-1+deb12u10",
            "1.0a",
            "1.0+x",
            "1.10",
            "1:0.1",
        ];
        for (i, a) in ascending.iter().enumerate() {
            for (j, b) in ascending.iter().enumerate() {
                assert_eq!(compare_debian(a, b), i.cmp(&j), "{a} against {b}");
            }
        }
        assert_eq!(compare_debian("1.01", "0:1.1-0"), Ordering::Equal);
    }
}
