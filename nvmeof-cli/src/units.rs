//! Sizes and times as people write them.

use std::time::Duration;

use crate::Result;

const SIZE_UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];

fn split_unit(text: &str) -> (&str, String) {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    (number.trim(), unit.trim().to_ascii_lowercase())
}

/// Reads `512`, `4k` or `1GiB`. Every unit is a power of 1024, as in fio.
pub(crate) fn parse_size(text: &str) -> Result<u64> {
    let size = parse_size::Config::new().with_binary().parse_size(text).ok();
    size.filter(|&size| size > 0).ok_or_else(|| "expected a size like 512, 4k or 1GiB".to_owned())
}

/// Reads `10`, `2.5s`, `500ms`, `3m` or `1h`.
pub(crate) fn parse_time(text: &str) -> Result<Duration> {
    let (number, unit) = split_unit(text);
    let units = [("ms", 0.001), ("", 1.0), ("s", 1.0), ("m", 60.0), ("h", 3600.0)];
    let time = units.iter().find(|(name, _)| *name == unit).and_then(|(_, seconds)| {
        Duration::try_from_secs_f64(number.parse::<f64>().ok()? * seconds).ok()
    });
    time.filter(|time| !time.is_zero())
        .ok_or_else(|| "expected a time like 10s or 500ms".to_owned())
}

pub(crate) fn show_size(bytes: u64) -> String {
    let power = bytes.checked_ilog2().unwrap_or(0) / 10;
    let (scale, unit) = (1 << (10 * power), SIZE_UNITS[power as usize]);
    let decimals = if bytes.is_multiple_of(scale) { 0 } else { 2 };
    format!("{:.decimals$} {unit}", bytes as f64 / scale as f64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        for (text, size) in
            [("512", 512), ("4k", 4096), ("4 KB", 4096), ("1.5k", 1536), ("1GiB", 1 << 30)]
        {
            assert_eq!(parse_size(text), Ok(size));
        }
        for text in ["", "0", "k", "-1", "4x", "99999999999p"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
        assert_eq!(
            [0, 4096, 3 << 19, u64::MAX].map(show_size),
            ["0 B", "4 KiB", "1.50 MiB", "16.00 EiB"]
        );
    }

    #[test]
    fn times() {
        for (text, millis) in [("10", 10_000), ("2.5s", 2500), ("500ms", 500), ("3m", 180_000)] {
            assert_eq!(parse_time(text), Ok(Duration::from_millis(millis)));
        }
        for text in ["", "0", "-1", "inf", "1e99", "5d", "99999999999999999999h"] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }
}
