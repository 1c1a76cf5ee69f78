//! Lists of CPUs, as flags and settings write them.

use std::str::FromStr;

/// CPU numbers, none of them twice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cores(pub(crate) Vec<usize>);

value!(
    Cores,
    Kind::Single("LIST"),
    |json, at| match json {
        Json::String(_) => at.parse(json),
        Json::Array(_) => Vec::read(json, at)?.try_into().map_err(|cause| at.invalid(cause)),
        _ => Err(at.expected("a list of CPUs, like [0, 1] or \"0,2-3\"")),
    },
    |it| it.0.write()
);

impl TryFrom<Vec<u16>> for Cores {
    type Error = String;

    fn try_from(mut cores: Vec<u16>) -> Result<Self, String> {
        cores.sort_unstable();
        match cores.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(format!("core {} is listed twice", pair[0])),
            None if cores.is_empty() => Err("the list of cores is empty".to_owned()),
            None => Ok(Self(cores.into_iter().map(usize::from).collect())),
        }
    }
}

impl FromStr for Cores {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let mut cores = Vec::new();
        for item in list.split(',') {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            match (first.trim().parse::<u16>(), last.trim().parse()) {
                // Some are there twice by now, which is reported below.
                _ if cores.len() > 1 << 16 => break,
                (Ok(first), Ok(last)) if first <= last => cores.extend(first..=last),
                _ => return Err(format!("{item:?} is not a core or a range, like 0 or 2-3")),
            }
        }
        cores.try_into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn core_lists_expand() {
        assert_eq!("0,2-3".parse(), Ok(Cores(vec![0, 2, 3])));
        assert_eq!("0-2,1".parse::<Cores>(), Err("core 1 is listed twice".to_owned()));
        assert!("3-2".parse::<Cores>().is_err());
    }
}
