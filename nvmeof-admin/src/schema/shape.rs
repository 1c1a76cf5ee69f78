//! The JSON Schema of values, for the description of the API.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use super::{Kind, Table};

/// Gives the schema of one type.
pub(crate) type Shape = fn(&mut Shapes) -> Json;

/// The schemas that have names.
#[derive(Default)]
pub(crate) struct Shapes(pub(crate) BTreeMap<&'static str, Json>);

/// A member of an object.
pub(crate) struct Member {
    pub(crate) name: &'static str,
    pub(crate) help: &'static str,
    pub(crate) shape: Shape,
    pub(crate) is_required: bool,
}

impl Shapes {
    /// A reference to the object `name`, which is described when it is first met.
    pub(crate) fn named(
        &mut self,
        name: &'static str,
        help: &str,
        members: impl IntoIterator<Item = Member>,
    ) -> Json {
        if !self.0.contains_key(name) {
            let object = described(self.object(members), help);
            self.0.insert(name, object);
        }
        json!({ "$ref": format!("#/components/schemas/{name}") })
    }

    pub(crate) fn object(&mut self, members: impl IntoIterator<Item = Member>) -> Json {
        let (mut properties, mut required) = (json!({}), Vec::new());
        for Member { name, help, shape, is_required } in members {
            properties[name] = described(shape(self), help);
            required.extend(is_required.then_some(name));
        }
        json!({ "type": "object", "properties": properties, "required": required })
    }

    /// A body that changes some settings of `T`, but not those that are `fixed`, and may have `more`.
    pub(crate) fn patch<T: Table>(
        &mut self,
        fixed: &[&str],
        more: impl IntoIterator<Item = Member>,
    ) -> Json {
        let mut patch = self.body(more);
        for setting in T::SETTINGS.iter().filter(|it| !fixed.contains(&it.name)) {
            let mut shape = (setting.shape)(self);
            match setting.kind {
                Kind::Map => {
                    shape["additionalProperties"] = or_null(shape["additionalProperties"].take());
                }
                // A listing has all members of a table, and a request need not.
                Kind::Table(inner) => {
                    let member = |it: &super::Setting| Member::optional(it.name, it.help, it.shape);
                    shape = self.body(inner.iter().map(member));
                }
                _ => {}
            }
            patch["properties"][setting.name] = described(or_null(shape), setting.help);
        }
        patch
    }

    /// Unlike an answer, which may gain members, a body with any others is refused.
    pub(crate) fn body(&mut self, members: impl IntoIterator<Item = Member>) -> Json {
        let mut body = self.object(members);
        body["additionalProperties"] = false.into();
        body
    }
}

impl Member {
    pub(crate) fn required(name: &'static str, help: &'static str, shape: Shape) -> Self {
        Self { name, help, shape, is_required: true }
    }

    pub(crate) fn optional(name: &'static str, help: &'static str, shape: Shape) -> Self {
        Self { name, help, shape, is_required: false }
    }
}

pub(crate) fn or_null(shape: Json) -> Json {
    match shape.get("anyOf") {
        Some(_) => shape,
        None => json!({ "anyOf": [shape, { "type": "null" }] }),
    }
}

pub(crate) fn list_of(shape: Json) -> Json {
    json!({ "type": "array", "items": shape })
}

pub(crate) fn map_of(shape: Json) -> Json {
    json!({ "type": "object", "additionalProperties": shape })
}

pub(crate) fn whole_number() -> Json {
    json!({ "type": "integer", "minimum": 0 })
}

fn described(mut shape: Json, help: &str) -> Json {
    shape["description"] = help.trim().into();
    shape
}
