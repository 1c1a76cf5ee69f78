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
    nvmeof_io::size::parse(text)
        .filter(|&size| size > 0)
        .ok_or_else(|| "expected a size like 512, 4k or 1GiB".to_owned())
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

/// Reads `25G`, `2.5Gb/s` or `100M`, as Mb/s.
pub(crate) fn parse_rate(text: &str) -> Result<u32> {
    let (number, unit) = split_unit(text);
    let scale = match unit.as_str() {
        // A capital B would be bytes.
        _ if text.contains('B') => None,
        "g" | "gb" | "gb/s" | "gbps" | "gbit" | "gbit/s" => Some(1000.0),
        "m" | "mb" | "mb/s" | "mbps" | "mbit" | "mbit/s" => Some(1.0),
        _ => None,
    };
    let megabits = scale.zip(number.parse::<f64>().ok()).map(|(scale, number)| scale * number);
    let megabits = megabits.filter(|megabits| (1.0..1e8).contains(megabits));
    megabits
        .map(|rate| rate as u32)
        .ok_or_else(|| "expected bits a second, like 25G or 100M".to_owned())
}

pub(crate) fn show_rate(megabits: u32) -> String {
    match megabits {
        ..1000 => format!("{megabits} Mb/s"),
        _ => format!("{} Gb/s", f64::from(megabits / 100) / 10.0),
    }
}

/// In powers of 1000, like a link's rate.
pub(crate) fn show_throughput(bytes_per_second: f64) -> String {
    match bytes_per_second / 1e6 {
        megabytes @ ..99.95 => format!("{megabytes:.1} MB/s"),
        megabytes @ ..999.5 => format!("{megabytes:.0} MB/s"),
        megabytes => format!("{:.2} GB/s", megabytes / 1000.0),
    }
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
        assert_eq!(parse_size("4k"), Ok(4096));
        assert!(parse_size("0").is_err() && parse_size("4ib").is_err());
        assert_eq!(
            [0, 4096, 3 << 19, u64::MAX].map(show_size),
            ["0 B", "4 KiB", "1.50 MiB", "16.00 EiB"]
        );
    }

    #[test]
    fn rates() {
        assert_eq!(["25G", "2.5 Gb/s", "100mbit"].map(parse_rate), [Ok(25_000), Ok(2500), Ok(100)]);
        for text in ["", "25", "0G", "-1G", "1GB/s", "G", "1e9G"] {
            assert!(parse_rate(text).is_err(), "{text}");
        }
        assert_eq!([100, 2500, 56_000].map(show_rate), ["100 Mb/s", "2.5 Gb/s", "56 Gb/s"]);
        assert_eq!([5e6, 5e8, 1.177e9].map(show_throughput), ["5.0 MB/s", "500 MB/s", "1.18 GB/s"]);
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
