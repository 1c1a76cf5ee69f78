//! The names of settings, and which one a misspelt word was meant to be.

use serde::de::{Error as _, Visitor, value::Error};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};

/// The settings of the table that `T` is read from.
pub(crate) fn names<'de, T: Deserialize<'de>>() -> &'static [&'static str] {
    let mut names = &[][..];
    _ = T::deserialize(Listener(&mut names));
    names
}

/// Hears which fields a struct asks for, and gives it none.
struct Listener<'a>(&'a mut &'static [&'static str]);

impl<'de> Deserializer<'de> for Listener<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Error> {
        Err(Error::custom("there is no value"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        *self.0 = fields;
        self.deserialize_any(visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// The choice that `word` was likely meant to be.
pub(crate) fn likely<'a>(
    word: &str,
    choices: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let letters = |word: &str| word.to_lowercase().replace(['-', '_', ' '], "");
    let word = letters(word);
    let close = choices.into_iter().filter_map(|choice| {
        let other = letters(choice);
        let (shorter, longer) = (word.len().min(other.len()), word.len().max(other.len()));
        if shorter == 0 || longer > 3 * shorter {
            return None;
        }
        // Long names such as NQNs share most of their letters with others that were not meant.
        let slips = strsim::osa_distance(&word, &other);
        let is_cut = shorter >= 4 && (word.starts_with(&other) || other.starts_with(&word));
        (slips <= (longer / 3).clamp(1, 3) || is_cut).then_some((slips, choice))
    });
    close.min_by_key(|&(slips, _)| slips).map(|(_, choice)| choice)
}

/// `; did you mean ...?`, or nothing.
pub(crate) fn hint<'a>(word: &str, choices: impl IntoIterator<Item = &'a str>) -> String {
    likely(word, choices).map(|it| format!("; did you mean `{it}`?")).unwrap_or_default()
}
