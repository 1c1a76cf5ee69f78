//! Keeping keys out of error messages, which end up in logs and bug reports.

const HIDDEN: &str = "[key hidden]";
const KEY_PREFIXES: [&str; 2] = ["dhhc-", "nvmetlskey"];
/// The shortest key, of 32 bytes, takes 43 characters in base64.
const LEAST_ENCODED: usize = 40;
/// A flag's value that is shorter could be any word of the message.
const LEAST_VALUE: usize = 6;

/// `message` without what may be a key, wherever in the command line `words` it was put.
pub(crate) fn hidden(message: &str, words: &[String]) -> String {
    let (mut secrets, mut previous) = (Vec::new(), "");
    for word in words {
        let (flag, value) = match word.split_once('=') {
            Some((flag, value)) if flag.starts_with('-') && !flag.contains(':') => (flag, value),
            _ => (previous, word.as_str()),
        };
        if looks_like_key(value) || takes_key(flag) && !value.starts_with("--") {
            secrets.push(value);
            // A parser may quote only a part.
            let parts = value.split(|character| !is_base64(character));
            secrets.extend(parts.filter(|part| part.len() >= LEAST_ENCODED / 2));
        }
        previous = if word.contains('=') { "" } else { word };
    }
    let secrets = secrets.into_iter().map(str::trim).filter(|secret| secret.len() >= LEAST_VALUE);
    secrets.fold(message.to_owned(), |message, secret| message.replace(secret, HIDDEN))
}

/// Misspelt flags count too.
fn takes_key(flag: &str) -> bool {
    flag.starts_with('-') && ["key", "secret", "psk"].iter().any(|end| flag.ends_with(end))
}

fn looks_like_key(word: &str) -> bool {
    let lower = word.to_ascii_lowercase();
    // Paths and NQNs can have long runs of these characters too, but seldom so many capitals.
    let is_encoded = |run: &str| {
        let share = |is: fn(&u8) -> bool| run.bytes().filter(is).count() * 100 / run.len();
        run.len() >= LEAST_ENCODED
            && share(u8::is_ascii_uppercase) >= 15
            && share(u8::is_ascii_lowercase) >= 15
    };
    KEY_PREFIXES.iter().any(|prefix| lower.contains(prefix)) && word.contains(':')
        || word.split(|character| !is_base64(character)).any(is_encoded)
}

fn is_base64(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '+' | '/' | '=')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn echo(line: &str) -> String {
        hidden(line, &line.split(' ').map(str::to_owned).collect::<Vec<_>>())
    }

    #[test]
    fn a_value_is_hidden_for_its_flag_or_for_its_looks() {
        assert_eq!(echo("--tls-key hunter22 --json"), "--tls-key [key hidden] --json");
        assert_eq!(echo("--dhchap-secret=hunter22"), "--dhchap-secret=[key hidden]");
        assert_eq!(echo("--nqn dhhc-1:00:abc:"), "--nqn [key hidden]");
    }

    #[test]
    fn names_and_paths_stay() {
        let line = "--tls-key --timeout --tls-key-file /home/someone/Projects/storage/keys/of/the/lab/one \
                    --nqn nqn.2014-08.org.nvmexpress:uuid:91FDBA0D-f87b-4c25-b80f-db7be1418b9e";
        assert_eq!(echo(line), line);
    }
}
