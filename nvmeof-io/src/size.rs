//! Sizes as people write them.

const PREFIXES: [char; 6] = ['k', 'm', 'g', 't', 'p', 'e'];

/// Reads `512`, `4k`, `1.5 MB` or `1GiB` as bytes, rounded down. Every unit is a power of 1024.
pub fn parse(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let (number, unit) = (number.trim(), unit.trim().to_ascii_lowercase());
    let Some(index) = PREFIXES.iter().position(|&prefix| unit.starts_with(prefix)) else {
        return digits(number).filter(|_| matches!(unit.as_str(), "" | "b"));
    };
    let scale = matches!(&unit[1..], "" | "b" | "i" | "ib").then(|| 1 << (10 * (index + 1)))?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, "0"));
    let denominator = 10_u128.checked_pow(fraction.len().try_into().ok()?)?;
    let part = u128::from(digits(fraction)?) * scale / denominator;
    (u128::from(digits(whole)?) * scale + part).try_into().ok()
}

/// Unlike `str::parse`, this takes no sign.
fn digits(text: &str) -> Option<u64> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_unit_is_a_power_of_1024() {
        for (text, size) in [
            ("0", 0),
            (" 512 B ", 512),
            ("4k", 4096),
            ("4 KB", 4096),
            ("1.5k", 1536),
            ("0.05Ki", 51),
            ("1GiB", 1 << 30),
            ("15.5e", 31 << 59),
        ] {
            assert_eq!(parse(text), Some(size), "{text}");
        }
    }

    #[test]
    fn what_could_be_a_slip_is_refused() {
        let units = ["4x", "4ib", "4i", "4bb", "4kk", "4kbi", "4é", "4ké"];
        let numbers = ["", "k", "-1", "+4", "1e3", "1.5", "1.k", "1.+5k", "1.2.3k", "4 0", "4_k"];
        let too_large = ["16EiB", "99999999999p", "18446744073709551616"];
        for text in units.into_iter().chain(numbers).chain(too_large) {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
