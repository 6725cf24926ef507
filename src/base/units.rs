//! Sizes and durations as people write them.

use std::time::Duration;

const SUFFIXES: [&str; 5] = ["", "K", "M", "G", "T"];
const MAX_SIZE: u64 = 1 << 50;

/// Reads `512M`, `4G`, `1.5GiB` or plain bytes. Every suffix is a power of 1024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    match bytes_in(&text.trim().to_ascii_uppercase()) {
        Some(bytes) if (1.0..=MAX_SIZE as f64).contains(&bytes) => Ok(bytes as u64),
        _ => Err(format!(
            "{text:?} is not a size between 1 byte and 1024T; write it like 512M or 4G"
        )),
    }
}

fn bytes_in(upper_case: &str) -> Option<f64> {
    let unit = upper_case.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number: f64 = upper_case.strip_suffix(unit)?.parse().ok()?;
    let unit = unit.trim_start();
    let suffix = unit.strip_suffix("IB").or(unit.strip_suffix('B')).unwrap_or(unit);
    let power = SUFFIXES.iter().position(|known| *known == suffix)?;
    Some(number * 1024f64.powi(power as i32))
}

pub fn show_size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() as usize / 10).min(SUFFIXES.len() - 1);
    let number = format!("{:.1}", bytes as f64 / 1024f64.powi(power as i32));
    let unit = if power == 0 { " bytes" } else { SUFFIXES[power] };
    format!("{}{unit}", number.trim_end_matches(".0"))
}

pub fn parse_seconds(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|seconds| (0.001..=1e9).contains(seconds))
        .ok_or_else(|| format!("{text:?} is not a positive number of seconds"))
}

pub fn show_duration(duration: Duration) -> String {
    match duration.as_secs() {
        0..60 => format!("{:.1}s", duration.as_secs_f64()),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

/// Returns "1 package" or "2 packages". The noun's plural must end in a plain "s".
pub fn counted(count: impl TryInto<u8> + std::fmt::Display + Copy, noun: &str) -> String {
    let ending = if matches!(count.try_into(), Ok(1)) { "" } else { "s" };
    format!("{count} {noun}{ending}")
}

/// Rounds seconds to the millisecond, since further digits in a result are noise.
pub fn rounded(seconds: f64) -> f64 {
    (seconds * 1000.0).round() / 1000.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_in_their_usual_spellings() {
        for (text, bytes) in [
            ("512M", 512 << 20),
            ("4g", 4 << 30),
            ("1.5GiB", 3 << 29),
            ("64 KB", 65536),
            ("10", 10),
        ] {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
        for text in ["", "0", "-1G", "G", "4X", "1e3", "99999999T", "4GG", "é"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_and_durations_show_briefly() {
        assert_eq!(
            [show_size(4 << 30), show_size(1536), show_size(10)],
            ["4G", "1.5K", "10 bytes"]
        );
        assert_eq!(
            [5, 125, 7260].map(|s| show_duration(Duration::from_secs(s))),
            ["5.0s", "2m05s", "2h01m"]
        );
    }
}
