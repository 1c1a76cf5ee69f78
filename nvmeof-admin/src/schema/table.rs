//! Declaring a table of settings, and what is known about each while the program runs.

use serde_json::Value as Json;

use super::Fault;
use super::shape::Shape;
use super::value::Reader;

/// A table of the configuration file.
pub trait Table {
    /// Its settings, in the order in which they are written.
    const SETTINGS: &'static [Setting];

    /// The names of those that are secret.
    fn key_settings() -> impl Iterator<Item = &'static str> {
        Self::SETTINGS.iter().filter(|it| matches!(it.kind, Kind::Key)).map(|it| it.name)
    }
}

/// The description of a setting.
#[derive(Debug)]
pub struct Setting {
    /// Its name in the file and in requests.
    pub name: &'static str,
    /// What it means.
    pub help: &'static str,
    /// What it takes.
    pub kind: Kind,
    /// Checks a value, and gives it in its usual spelling.
    pub(super) respell: fn(&Json, &Reader<'_>) -> Result<Json, Fault>,
    pub(super) shape: Shape,
}

/// What a setting takes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Kind {
    /// True or false.
    Switch,
    /// A secret, which no listing shows. The setting `NAME_file` can stand in its place.
    Key,
    /// Any other single value, with what help calls it, like `NQN`.
    Single(&'static str),
    /// A first and a last number.
    Range,
    /// Any number of values.
    List(&'static Kind),
    /// Values by number.
    Map,
    /// Settings of its own.
    Table(&'static [Setting]),
}

/// Declares tables. A field may be left out of the file if its type has a `Value::absent`, and
/// `as` gives it another name there.
macro_rules! tables {
    ($($(#[doc = $about:literal])+ pub struct $table:ident {
        $($(#[doc = $help:literal])+ $field:ident $(as $name:literal)?: $type:ty,)+
    })+) => {$(
        $(#[doc = $about])+
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct $table {
            $($(#[doc = $help])+ pub $field: $type,)+
        }

        const _: () = {
            use serde_json::Value as Json;
            use $crate::schema::shape::{Member, Shapes};
            use $crate::schema::{Fault, Kind, Origin, Patch, Reader, Setting, Table, Value};

            impl Table for $table {
                const SETTINGS: &[Setting] = &[$(Setting {
                    name: [$($name,)? stringify!($field)][0],
                    help: concat!($($help),+).trim_ascii(),
                    kind: <$type>::KIND,
                    respell: |json, at| Ok(<$type>::read(json, at)?.write()),
                    shape: <$type>::shape,
                },)+];
            }

            impl Value for $table {
                const KIND: Kind = Kind::Table(Self::SETTINGS);

                fn read(json: &Json, at: &Reader<'_>) -> Result<Self, Fault> {
                    Ok(Self { $($field: at.field(json, &[$($name,)? stringify!($field)])?,)+ })
                }

                fn write(&self) -> Json {
                    Json::from_iter([$((stringify!($field), self.$field.write()),)+])
                }

                fn show(&self) -> Json {
                    let fields = [$((stringify!($field), <$type>::KIND, self.$field.show()),)+];
                    let shown = fields.into_iter().filter(|it| !matches!(it.1, Kind::Key));
                    shown.map(|(name, _, value)| (name, value)).collect()
                }

                fn shape(all: &mut Shapes) -> Json {
                    let fields = [$(stringify!($field),)+].into_iter().zip(Self::SETTINGS);
                    let shown = fields.filter(|(_, it)| !matches!(it.kind, Kind::Key));
                    let members = shown.map(|(name, it)| Member::required(name, it.help, it.shape));
                    all.named(stringify!($table), concat!($($about),+), members)
                }

                fn absent() -> Option<Self> {
                    Patch::<Self>::default().build().ok()
                }
            }

            impl Patch<$table> {
                $($(#[doc = $help])+
                #[must_use]
                pub fn $field(self, value: $type) -> Self {
                    self.with([$($name,)? stringify!($field)][0], value.write())
                })+

                /// The table that has these settings, and the defaults of the others.
                pub fn build(&self) -> Result<$table, Fault> {
                    $table::read(&Json::Object(self.settings.clone()), &Reader::new(Origin::Api))
                }
            }

            impl serde::Serialize for $table {
                fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                    $crate::schema::as_setting::serialize(self, to)
                }
            }

            impl<'de> serde::Deserialize<'de> for $table {
                fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                    $crate::schema::as_setting::deserialize(from)
                }
            }
        };
    )+};
}
