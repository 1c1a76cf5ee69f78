//! Limits on a configuration, which bound the memory that it takes to parse one.

use std::io::{self, Read};

use toml_parser::lexer::TokenKind;

/// Far more than any configuration, and far less than a disk that was named by mistake.
const MAX_BYTES: usize = 16 << 20;
/// The parser spends over a kilobyte on each table, which two bytes of text can make.
const MAX_TABLES: usize = 1 << 16;
/// It spends up to a few hundred bytes on each word, sign, space or line end.
const MAX_TOKENS: usize = 1 << 20;
/// Asked for all errors, it spends as much on each, and every byte can be one.
const MAX_RECOVERED_BYTES: usize = 256 << 10;

const TOO_LONG: &str = "it is larger than 16 MiB";

pub(crate) fn read_all(input: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match input.take(MAX_BYTES as u64).read_to_end(&mut bytes)? {
        MAX_BYTES => Err(io::Error::other(TOO_LONG)),
        _ => Ok(bytes),
    }
}

/// As much of `text` as may be parsed past its errors.
pub(super) fn head(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_RECOVERED_BYTES)]
}

pub(super) fn check(text: &str) -> Result<(), String> {
    if text.len() >= MAX_BYTES {
        return Err(TOO_LONG.to_owned());
    }
    let (mut tables, mut last) = (0, TokenKind::Newline);
    for (count, token) in toml_parser::Source::new(text).lex().enumerate() {
        tables += usize::from(match token.kind() {
            TokenKind::LeftSquareBracket => last != TokenKind::LeftSquareBracket,
            kind => matches!(kind, TokenKind::LeftCurlyBracket | TokenKind::Dot),
        });
        last = token.kind();
        if tables > MAX_TABLES {
            return Err(format!("it has more than {MAX_TABLES} tables and lists"));
        } else if count > MAX_TOKENS {
            return Err(format!("it has more than {MAX_TOKENS} words, signs and spaces"));
        }
    }
    Ok(())
}
