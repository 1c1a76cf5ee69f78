//! Declaring the parts of an answer, from which their JSON Schema follows.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use serde_json::{Value as Json, json};

use super::Code;
use crate::Name;
use crate::schema::shape::{self, Shapes};

/// A type that is written by `serde` in an answer.
pub(crate) trait Answer {
    fn shape(all: &mut Shapes) -> Json;
}

/// Declares the parts of an answer. A field with `as` is written as a setting of its type is. The
/// first word comes before their names in the description of the API.
macro_rules! answers {
    (@shape $type:ty) => { <$type as $crate::api::answer::Answer>::shape };
    (@shape $type:ty, $with:literal) => { <$type as $crate::schema::Value>::shape };
    ($prefix:literal $($(#[doc = $about:literal])+ $(#[derive($derive:ident)])? pub struct $name:ident {
        $($(#[doc = $help:literal])+ $(#[serde($($serde:tt)+)])?
        $field:ident: $type:ty $(as $with:literal)?,)+
    })+) => {$(
        $(#[doc = $about])+
        #[derive(Clone, Debug, $($derive,)? serde::Serialize, serde::Deserialize)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[doc = $help])+ $(#[serde($($serde)+)])? $(#[serde(with = $with)])?
            pub $field: $type,)+
        }

        impl $crate::api::answer::Answer for $name {
            fn shape(all: &mut $crate::schema::shape::Shapes) -> serde_json::Value {
                let members = [$($crate::schema::shape::Member {
                    name: stringify!($field),
                    help: concat!($($help),+),
                    shape: answers!(@shape $type $(, $with)?),
                    is_required: !stringify!($($($serde)+)?).contains("skip_serializing_if"),
                },)+];
                let name = match stringify!($name) {
                    $prefix => $prefix,
                    _ => concat!($prefix, stringify!($name)),
                };
                all.named(name, concat!($($about),+), members)
            }
        }
    )+};
}

macro_rules! scalars {
    ($($shape:expr => $($type:ty),+;)+) => {$($(
        impl Answer for $type {
            fn shape(_: &mut Shapes) -> Json {
                $shape
            }
        }
    )+)+};
}

scalars! {
    json!({ "type": "boolean" }) => bool;
    shape::whole_number() => u32, u64, usize;
    json!({ "type": "number" }) => f64;
    // A later version may have more codes, so they are not listed.
    json!({ "type": "string" }) => String, Name, IpAddr, SocketAddr, Code;
}

impl<T: Answer> Answer for Option<T> {
    fn shape(all: &mut Shapes) -> Json {
        shape::or_null(T::shape(all))
    }
}

impl<T: Answer> Answer for Vec<T> {
    fn shape(all: &mut Shapes) -> Json {
        shape::list_of(T::shape(all))
    }
}

impl<T: Answer> Answer for BTreeMap<String, T> {
    fn shape(all: &mut Shapes) -> Json {
        shape::map_of(T::shape(all))
    }
}
