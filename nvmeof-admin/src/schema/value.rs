//! Reading and writing values. The file, requests and flags all come through JSON's data model.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{self, Path, PathBuf};
use std::str::FromStr;

use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};

use super::fault::{Fault, Place};
use super::shape::{self, Shapes};
use super::table::Kind;
use crate::{Address, ControllerId, DhGroup, Hash, Nqn, Nsid, Uuid};

/// A type that a setting can have.
pub(crate) trait Value: Sized {
    const KIND: Kind;

    fn read(json: &Json, at: &Reader<'_>) -> Result<Self, Fault>;

    fn write(&self) -> Json;

    /// As it is listed, which is without the keys in it.
    fn show(&self) -> Json {
        self.write()
    }

    /// The JSON Schema of what is listed.
    fn shape(_: &mut Shapes) -> Json {
        match Self::KIND {
            Kind::Switch => json!({ "type": "boolean" }),
            Kind::Single("N") => shape::whole_number(),
            Kind::Range => {
                json!({ "type": "array", "items": shape::whole_number(), "minItems": 2, "maxItems": 2 })
            }
            _ => json!({ "type": "string" }),
        }
    }

    /// What a setting that is left out means. With `None` it is required.
    fn absent() -> Option<Self> {
        None
    }
}

/// Where a value comes from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin<'a> {
    /// A file in this directory, from which relative paths start.
    File(&'a Path),
    /// A command line, where all is text, and paths start from the working directory.
    Flag,
    /// An answer of the API, or typed values.
    Api,
}

/// The setting that is being read.
pub(crate) struct Reader<'a> {
    origin: Origin<'a>,
    place: Place,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(origin: Origin<'a>) -> Self {
        Self { origin, place: Place::default() }
    }

    pub(crate) fn key(&self, key: &str) -> Self {
        Self { origin: self.origin, place: self.place.key(key) }
    }

    /// Reads a setting of `table`. Its name in the file comes first, and then that in listings.
    pub(super) fn field<T: Value>(&self, table: &Json, names: &[&str]) -> Result<T, Fault> {
        let table = table.as_object().ok_or_else(|| self.not_written_as(&self.place))?;
        let missing = || self.place.fault(format!("{} needs `{}`", self.place.header(), names[0]));
        match names.iter().find_map(|&name| table.get(name)) {
            Some(json) => T::read(json, &self.key(names[0])),
            None => T::absent().ok_or_else(missing),
        }
    }

    pub(super) fn invalid(&self, cause: impl Display) -> Fault {
        self.place.fault(format!("`{}`: {cause}", self.place.name()))
    }

    /// It never quotes the value, which could be a key.
    pub(super) fn expected(&self, kind: impl Display) -> Fault {
        self.place.fault(format!("`{}` must be {kind}", self.place.name()))
    }

    fn not_written_as(&self, table: &Place) -> Fault {
        self.expected(format!("written as {}", table.header()))
    }

    pub(super) fn text<'j>(&self, json: &'j Json) -> Result<&'j str, Fault> {
        json.as_str().ok_or_else(|| self.expected("text in quotes"))
    }

    /// Space around the text is ignored, except in an answer, where it is a part of a host's name.
    pub(super) fn parse<T: FromStr<Err: Display>>(&self, json: &Json) -> Result<T, Fault> {
        let text = self.text(json)?;
        if self.origin == Origin::Api { text } else { text.trim() }
            .parse()
            .map_err(|cause| self.invalid(cause))
    }

    /// Reads what a file has without quotes.
    fn bare<T: FromStr + DeserializeOwned>(&self, json: &Json, kind: &str) -> Result<T, Fault> {
        match json.as_str() {
            Some(text) if self.origin == Origin::Flag => text.parse().ok(),
            Some(_) => return Err(self.expected(format!("{kind}, without quotes"))),
            None => T::deserialize(json).ok(),
        }
        .ok_or_else(|| self.expected(kind))
    }

    /// Links are kept, since `/dev/disk/by-id` outlasts a reboot.
    pub(super) fn resolve(&self, path: &Path) -> Result<PathBuf, Fault> {
        match self.origin {
            Origin::File(directory) => Ok(directory.join(path)),
            Origin::Flag => match path::absolute(path).map_err(|cause| self.invalid(cause))? {
                path if path.to_str().is_some() => Ok(path),
                path => Err(self.invalid(format!("{} is not UTF-8", path.display()))),
            },
            Origin::Api => Ok(path.to_owned()),
        }
    }
}

/// Implements [`Value`] from its kind, how it is read and written, and perhaps its schema and its
/// default.
macro_rules! value {
    ($type:ty, $kind:expr, $read:expr, $write:expr $(, shape: $shape:expr)? $(, absent: $absent:expr)?) => {
        const _: () = {
            use serde_json::Value as Json;
            use $crate::schema::{Fault, Kind, Reader, Value};

            impl Value for $type {
                const KIND: Kind = $kind;

                fn read(json: &Json, at: &Reader<'_>) -> Result<Self, Fault> {
                    let read: fn(&Json, &Reader<'_>) -> Result<Self, Fault> = $read;
                    read(json, at)
                }

                fn write(&self) -> Json {
                    let write: fn(&Self) -> Json = $write;
                    write(self)
                }

                $(fn shape(_: &mut $crate::schema::shape::Shapes) -> Json {
                    $shape
                })?

                $(fn absent() -> Option<Self> {
                    Some($absent)
                })?
            }
        };
    };
}

/// Types that are read by `FromStr` and written by `Display`, with what help calls each.
macro_rules! texts {
    ($($type:ty = $name:literal),+) => {
        $(value!($type, Kind::Single($name), |json, at| at.parse(json), |it| it.to_string().into());)+
    };
}

macro_rules! numbers {
    ($($type:ty),+) => {$(value!(
        $type,
        Kind::Single("N"),
        |json, at| at.bare(json, &format!("a whole number from 0 to {}", <$type>::MAX)),
        |&it| it.into()
    );)+};
}

texts!(Nqn = "NQN", Address = "URL", Uuid = "UUID", Hash = "HASH", DhGroup = "GROUP");
numbers!(u8, u16, u32, usize);
value!(Nsid, u32::KIND, |json, at| u32::read(json, at).map(Self), |it| it.0.into());
value!(ControllerId, u16::KIND, |json, at| u16::read(json, at).map(Self), |it| it.0.into());
value!(bool, Kind::Switch, |json, at| at.bare(json, "true or false"), |&it| it.into(), absent: false);
value!(String, Kind::Single("TEXT"), |json, at| Ok(at.text(json)?.into()), |it| it[..].into());
value!(PathBuf, Kind::Single("FILE"), |json, at| at.resolve(at.text(json)?.as_ref()), |it| {
    it.to_string_lossy().into()
});
value!(
    RangeInclusive<ControllerId>,
    Kind::Range,
    |json, at| match Vec::read(json, at)?[..] {
        [first, last] => Ok(first..=last),
        _ => Err(at.expected("the first and the last id, like [1, 999]")),
    },
    |it| [it.start().0, it.end().0].into()
);

impl<T: Value> Value for Option<T> {
    const KIND: Kind = T::KIND;

    fn read(json: &Json, at: &Reader<'_>) -> Result<Self, Fault> {
        // TOML has no null, but its `nan` turns into one.
        let is_unset = json.is_null() && at.origin == Origin::Api;
        (!is_unset).then(|| T::read(json, at)).transpose()
    }

    fn write(&self) -> Json {
        self.as_ref().map(T::write).into()
    }

    fn show(&self) -> Json {
        self.as_ref().map(T::show).into()
    }

    fn shape(all: &mut Shapes) -> Json {
        shape::or_null(T::shape(all))
    }

    fn absent() -> Option<Self> {
        Some(None)
    }
}

impl<T: Value> Value for Vec<T> {
    const KIND: Kind = Kind::List(&T::KIND);

    fn read(json: &Json, at: &Reader<'_>) -> Result<Self, Fault> {
        let items = json.as_array().ok_or_else(|| match T::KIND {
            Kind::Table(_) => at.not_written_as(&at.place.item(0)),
            _ => at.expected("a list in square brackets"),
        })?;
        let item = |index| Reader { origin: at.origin, place: at.place.item(index) };
        items.iter().enumerate().map(|(index, json)| T::read(json, &item(index))).collect()
    }

    fn write(&self) -> Json {
        self.iter().map(T::write).collect()
    }

    fn show(&self) -> Json {
        self.iter().map(T::show).collect()
    }

    fn shape(all: &mut Shapes) -> Json {
        shape::list_of(T::shape(all))
    }

    fn absent() -> Option<Self> {
        Some(Self::new())
    }
}

impl<T: Value> Value for BTreeMap<u32, T> {
    const KIND: Kind = Kind::Map;

    fn read(json: &Json, at: &Reader<'_>) -> Result<Self, Fault> {
        let entry = |(key, json): (&String, &Json)| {
            let not_a_number = |_| at.invalid(format!("{key:?} is not a number"));
            Ok((key.trim().parse().map_err(not_a_number)?, T::read(json, &at.key(key))?))
        };
        json.as_object().ok_or_else(|| at.expected("a table"))?.iter().map(entry).collect()
    }

    fn write(&self) -> Json {
        self.iter().map(|(key, value)| (key.to_string(), value.write())).collect()
    }

    fn shape(all: &mut Shapes) -> Json {
        shape::map_of(T::shape(all))
    }

    fn absent() -> Option<Self> {
        Some(Self::new())
    }
}

/// For `#[serde(with)]`: a field of an answer that is written as settings are.
pub(crate) mod as_setting {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    use super::{Json, Origin, Reader, Value};

    pub(crate) fn serialize<S: Serializer>(value: &impl Value, to: S) -> Result<S::Ok, S::Error> {
        value.show().serialize(to)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>, T: Value>(from: D) -> Result<T, D::Error> {
        T::read(&Json::deserialize(from)?, &Reader::new(Origin::Api)).map_err(de::Error::custom)
    }
}
