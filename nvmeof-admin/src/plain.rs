//! Making text safe to show: no keys, and nothing that a terminal would act on.

use std::fmt::Write as _;

const KEY_PREFIXES: [&str; 2] = ["dhhc-1:", "nvmetlskey-1:"];
/// The lengths of 32, 48 and 64 bytes and a checksum, in base64.
const KEY_LENGTHS: [usize; 3] = [48, 72, 92];
const HIDDEN: &str = "(a key)";

/// The text on one line, with escapes for controls and for characters that hide or reorder others.
pub fn text(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    for character in text.chars() {
        match is_plain(character) {
            true => plain.push(character),
            false => plain.extend(character.escape_debug()),
        }
    }
    plain
}

/// The text as one word for a POSIX shell.
pub fn shell_word(text: &str) -> String {
    let is_bare = |it: char| it.is_ascii_alphanumeric() || ".:-_%".contains(it);
    if !text.is_empty() && text.chars().all(is_bare) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

/// Indented JSON that has those characters as escapes too, and so means the same.
pub fn json(value: &serde_json::Value) -> String {
    let mut plain = String::new();
    for character in format!("{value:#}\n").chars() {
        if character.is_ascii_whitespace() || is_plain(character) {
            plain.push(character);
            continue;
        }
        for unit in character.encode_utf16(&mut [0; 2]) {
            _ = write!(plain, "\\u{unit:04x}");
        }
    }
    plain
}

fn is_plain(character: char) -> bool {
    matches!(character, '"' | '\'' | '\\') || character.escape_debug().len() == 1
}

/// The message without the keys that it quotes, as it may if one was pasted in the wrong place.
pub fn without_keys(message: &str) -> String {
    let is_base64 = |it: char| it.is_ascii_alphanumeric() || "+/=".contains(it);
    let mut message = message.to_owned();
    for prefix in KEY_PREFIXES {
        let mut from = 0;
        while let Some(found) = message[from..].to_ascii_lowercase().find(prefix) {
            let (start, rest) = (from + found, from + found + prefix.len());
            let length = message[rest..].find(|it| !is_base64(it) && it != ':');
            let end = length.map_or(message.len(), |length| rest + length);
            // Advice may show how a key starts, as in `DHHC-1:01:`.
            if end - rest > "01:".len() {
                message.replace_range(start..end, HIDDEN);
            }
            from = start + HIDDEN.len().min(prefix.len());
        }
    }
    let is_key = |word: &&str| {
        KEY_LENGTHS.contains(&word.len())
            && word.bytes().filter(u8::is_ascii_uppercase).count() >= 8
            && word.contains(|it: char| it.is_ascii_lowercase())
    };
    let bare = message.split(|it| !is_base64(it)).filter(is_key);
    bare.fold(message.clone(), |message, key| message.replace(key, HIDDEN))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_terminal_acts_on_is_escaped() {
        let name = "é \"a\"\\\x1b[2J\u{9b}\u{202e}\n\u{e0041}";
        assert_eq!(text(name), r#"é "a"\\u{1b}[2J\u{9b}\u{202e}\n\u{e0041}"#);
        let quoted = json(&name.into());
        assert!(quoted.replace('é', "").is_ascii(), "{quoted}");
        assert_eq!(serde_json::from_str::<String>(&quoted).unwrap(), name);
    }

    #[test]
    fn keys_are_hidden_and_advice_is_not() {
        let bare = "ia6zGodOr4SEG0Zzaw398rpY0wqipUWj4jWjUh4HWUz6aQ2n";
        for key in [format!("DHHC-1:00:{bare}:"), "nvmetlskey-1:01:cut".to_owned(), bare.to_owned()]
        {
            assert_eq!(without_keys(&format!("é {key:?}, {key}")), "é \"(a key)\", (a key)");
        }
        let advice = "write DHHC-1:01:...: in /srv/datasets/imagenet/train/shard00001/disk0001";
        assert_eq!(without_keys(advice), advice);
    }
}
