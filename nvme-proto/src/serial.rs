//! What serde cannot derive: long arrays, and text of a fixed width.

use core::fmt;

use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Ascii;

/// An array as a sequence, without the zeroes at its end.
pub(crate) mod array {
    use core::fmt;

    use serde::de::{self, SeqAccess, Visitor};
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub(crate) fn serialize<T: Serialize + Default + PartialEq, S: Serializer>(
        items: &[T],
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        let length =
            items.iter().rposition(|item| *item != T::default()).map_or(0, |last| last + 1);
        items[..length].serialize(serializer)
    }

    pub(crate) fn deserialize<'de, T, D, const N: usize>(
        deserializer: D,
    ) -> Result<[T; N], D::Error>
    where
        T: Deserialize<'de> + Default + Copy,
        D: Deserializer<'de>,
    {
        deserializer.deserialize_seq(Filling([T::default(); N]))
    }

    struct Filling<T, const N: usize>([T; N]);

    impl<'de, T: Deserialize<'de>, const N: usize> Visitor<'de> for Filling<T, N> {
        type Value = [T; N];

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(f, "at most {N} items")
        }

        fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<[T; N], A::Error> {
            let mut index = 0;
            while let Some(item) = items.next_element()? {
                let Some(slot) = self.0.get_mut(index) else {
                    return Err(de::Error::invalid_length(index + 1, &self));
                };
                *slot = item;
                index += 1;
            }
            Ok(self.0)
        }
    }
}

/// As it displays. Reading that back pads it with spaces.
impl<const N: usize> Serialize for Ascii<N> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de, const N: usize> Deserialize<'de> for Ascii<N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(Text)
    }
}

struct Text<const N: usize>;

impl<const N: usize> Visitor<'_> for Text<N> {
    type Value = Ascii<N>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at most {N} characters of printable ASCII")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Ascii<N>, E> {
        Ascii::new(text).map_err(E::custom)
    }
}
