//! Version order, by Debian's rules. They also suit release tags such as `jq-1.6` and `7.0.15`.

use std::cmp::Ordering;

/// Orders two Debian package versions: `[epoch:]upstream[-revision]`.
pub fn compare_debian(a: &str, b: &str) -> Ordering {
    let a = DebianVersion::parse(a);
    let b = DebianVersion::parse(b);
    compare(a.epoch, b.epoch)
        .then_with(|| compare(a.upstream, b.upstream))
        .then_with(|| compare(a.revision, b.revision))
}

struct DebianVersion<'a> {
    epoch: &'a str,
    upstream: &'a str,
    revision: &'a str,
}

impl<'a> DebianVersion<'a> {
    fn parse(version: &'a str) -> Self {
        let (epoch, rest) = version.split_once(':').unwrap_or(("0", version));
        let (upstream, revision) = rest.rsplit_once('-').unwrap_or((rest, "0"));
        Self {
            epoch,
            upstream,
            revision,
        }
    }
}

/// Compares runs of digits as numbers, and the text between them by [`weight`].
pub fn compare(a: &str, b: &str) -> Ordering {
    let mut a = a.as_bytes();
    let mut b = b.as_bytes();
    while !a.is_empty() || !b.is_empty() {
        let order = compare_text(take_text(&mut a), take_text(&mut b))
            .then_with(|| compare_numbers(take_number(&mut a), take_number(&mut b)));
        if order.is_ne() {
            return order;
        }
    }
    Ordering::Equal
}

fn compare_text(a: &[u8], b: &[u8]) -> Ordering {
    let positions = || 0..a.len().max(b.len());
    let weights_of_a = positions().map(|i| weight(a.get(i)));
    let weights_of_b = positions().map(|i| weight(b.get(i)));
    weights_of_a.cmp(weights_of_b)
}

/// Compares digits that have no leading zeros, however many they are.
fn compare_numbers(a: &[u8], b: &[u8]) -> Ordering {
    a.len().cmp(&b.len()).then_with(|| a.cmp(b))
}

fn take_text<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    take_while(bytes, |byte| !byte.is_ascii_digit())
}

/// Takes the digits at the start of `bytes`, and returns them without their leading zeros.
fn take_number<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    take_while(bytes, |byte| byte == b'0');
    take_while(bytes, |byte| byte.is_ascii_digit())
}

fn take_while<'a>(bytes: &mut &'a [u8], wanted: impl Fn(u8) -> bool) -> &'a [u8] {
    let length = bytes.iter().take_while(|&&byte| wanted(byte)).count();
    let (taken, rest) = bytes.split_at(length);
    *bytes = rest;
    taken
}

/// Returns a character's place in the order. A tilde sorts before even the end, and letters before punctuation.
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
