//! Many stateless parsers behind one fuzz target. An input's first byte chooses among them.

use std::fmt::{Debug, Display};
use std::str::FromStr;

/// One parser.
pub(crate) struct Parser {
    /// Checks what must hold for the bytes, and says whether they parsed.
    pub(crate) check: fn(&[u8]) -> bool,
    pub(crate) seeds: fn() -> Vec<Vec<u8>>,
}

pub(crate) fn run(parsers: &[&[Parser]], bytes: &[u8]) -> bool {
    let Some((&choice, bytes)) = bytes.split_first() else { return false };
    parsers.iter().copied().flatten().nth(choice.into()).is_some_and(|it| (it.check)(bytes))
}

pub(crate) fn seeds(parsers: &[&[Parser]]) -> Vec<Vec<u8>> {
    let of_one = |(choice, parser): (u8, &Parser)| {
        (parser.seeds)().into_iter().map(move |seed| [&[choice], &seed[..]].concat())
    };
    (0..).zip(parsers.iter().copied().flatten()).flat_map(of_one).collect()
}

/// Errors go to logs and terminals, where a peer must not be able to forge lines.
pub(crate) fn printable(text: impl Display) {
    let text = text.to_string();
    assert!(!text.contains(char::is_control), "{text:?} has a control character");
}

/// The value, if there is one. An error must be printable.
pub(crate) fn accepted<T, E: Display>(parsed: Result<T, E>) -> Option<T> {
    parsed.map_err(printable).ok()
}

/// What parses must come out the same after it is encoded and parsed again.
pub(crate) fn round_trip<T: PartialEq + Debug, E: Display, B: AsRef<[u8]>>(
    bytes: &[u8],
    parse: impl Fn(&[u8]) -> Result<T, E>,
    emit: impl Fn(&T) -> B,
) -> Option<T> {
    let value = accepted(parse(bytes))?;
    assert_eq!(accepted(parse(emit(&value).as_ref())).as_ref(), Some(&value));
    Some(value)
}

/// The same for text.
pub(crate) fn text_round_trip<T>(bytes: &[u8]) -> bool
where
    T: FromStr<Err: Display> + Display + PartialEq + Debug,
{
    let parse = |bytes: &[u8]| String::from_utf8_lossy(bytes).parse::<T>();
    round_trip(bytes, parse, T::to_string).inspect(|value| printable(value)).is_some()
}

pub(crate) fn texts(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().to_vec()).collect()
}

/// The start of `bytes`, padded with zeros.
pub(crate) fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    crate::input::Input::new(bytes).array()
}
