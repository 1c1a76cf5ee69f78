//! A TOML file that is edited in place, however its tables are written.

use toml_edit::{Array, ArrayOfTables, DocumentMut, InlineTable, Item, Table, TableLike, Value};

use super::comments::{self, each_table, text};
use crate::api::{Code, Refusal};

const BOM: char = '\u{feff}';

/// The way to a table: the name of each list on the way, and an index in it.
pub(super) type Way<'a> = &'a [(&'a str, usize)];

pub(super) struct Document {
    toml: DocumentMut,
    has_bom: bool,
    has_crlf: bool,
}

impl Document {
    pub(super) fn parse(text: &str) -> Result<Self, Refusal> {
        let has_crlf = text.split_once('\n').is_some_and(|(line, _)| line.ends_with('\r'));
        let bare = text.strip_prefix(BOM).unwrap_or(text).replace("\r\n", "\n");
        let toml = bare.parse().map_err(|_| odd())?;
        Ok(Self { toml, has_bom: text.starts_with(BOM), has_crlf })
    }

    pub(super) fn text(&self) -> String {
        let text = self.toml.to_string();
        let text = if self.has_crlf { text.replace('\n', "\r\n") } else { text };
        if self.has_bom { format!("{BOM}{text}") } else { text }
    }

    fn item(&mut self, way: Way) -> Result<&mut Item, Refusal> {
        let found = way.iter().try_fold(self.toml.as_item_mut(), |item, &(name, index)| {
            item.as_table_like_mut()?.get_mut(name)?.get_mut(index)
        });
        found.ok_or_else(odd)
    }

    pub(super) fn table(&mut self, way: Way) -> Result<&mut dyn TableLike, Refusal> {
        self.item(way)?.as_table_like_mut().ok_or_else(odd)
    }

    /// Adds an empty table to the list `name` in `parent`, after the others.
    pub(super) fn push(&mut self, parent: Way, name: &str) -> Result<(), Refusal> {
        let owner = self.item(parent)?;
        let is_inline = owner.is_inline_table() || owner.get(name).is_some_and(Item::is_array);
        if is_inline {
            let list = self.table(parent)?.entry(name).or_insert(Array::new().into());
            comments::push(list.as_array_mut().ok_or_else(odd)?, InlineTable::new().into());
            return Ok(());
        }
        // Its header must follow all that belongs to the table before it, or it would take that.
        let owner = owner.as_table_mut().ok_or_else(odd)?;
        let mut position = 0;
        let mut note = |table: &mut Table| position = position.max(table.position().unwrap_or(0));
        match owner.get_mut(name).and_then(Item::as_array_of_tables_mut) {
            Some(siblings) => siblings.iter_mut().for_each(|it| each_table(it, &mut note)),
            None => each_table(owner, &mut note),
        }
        let mut table = Table::new();
        table.set_position(Some(position));
        table.decor_mut().set_prefix(comments::take_closing(&mut self.toml, position) + "\n");
        let list = self.table(parent)?.entry(name).or_insert(ArrayOfTables::new().into());
        list.as_array_of_tables_mut().ok_or_else(odd)?.push(table);
        Ok(())
    }

    /// Removes a table from the list `name` in `parent`.
    pub(super) fn remove(&mut self, parent: Way, name: &str, index: usize) -> Result<(), Refusal> {
        match self.table(parent)?.get_mut(name) {
            Some(Item::ArrayOfTables(list)) if index < list.len() => {
                let removed = list.remove(index);
                comments::leave_behind(&mut self.toml, &removed);
            }
            Some(Item::Value(Value::Array(list))) if index < list.len() => {
                comments::remove(list, index);
            }
            _ => return Err(odd()),
        }
        Ok(())
    }

    /// Removes a setting. The comments above it move down to the next, or else up over the table.
    pub(super) fn unset(&mut self, way: Way, name: &str) -> Result<(), Refusal> {
        let table = self.table(way)?;
        let above = text(table.key(name).and_then(|key| key.leaf_decor().prefix()));
        let later = table.iter().skip_while(|(key, _)| *key != name).skip(1);
        let next = later.filter(|(_, item)| item.is_value()).map(|(key, _)| key.to_owned()).next();
        table.remove(name);
        if !above.contains('#') {
            return Ok(());
        }
        let above = above.trim_end_matches([' ', '\t']);
        if let Some(mut next) = next.and_then(|next| table.key_mut(&next)) {
            let prefix = text(next.leaf_decor().prefix());
            next.leaf_decor_mut().set_prefix(format!("{above}{prefix}"));
        } else if let Some(table) = self.item(way)?.as_table_mut() {
            let prefix = text(table.decor().prefix());
            table.decor_mut().set_prefix(format!("{prefix}{above}"));
        }
        Ok(())
    }
}

/// Sets a value, and leaves alone all that is already so.
pub(super) fn set(table: &mut dyn TableLike, name: &str, mut value: Value) {
    let Some(old) = table.get_mut(name).and_then(Item::as_value_mut) else {
        return append(table, name, value);
    };
    match (old, &value) {
        (old, new) if is_same(old, new) => {}
        (Value::Array(old), Value::Array(new)) if new.iter().all(Value::is_str) => {
            let names: Vec<_> = new.iter().filter_map(Value::as_str).collect();
            retain(old, |name| names.contains(&name));
            names.into_iter().for_each(|name| include(old, name));
        }
        (old, _) => {
            *value.decor_mut() = old.decor().clone();
            *old = value;
        }
    }
}

fn append(table: &mut dyn TableLike, name: &str, value: Value) {
    let mut indent = None;
    if let Some((key, last)) = table.iter_mut().filter(|(_, item)| item.is_value()).last() {
        let prefix = text(key.leaf_decor().prefix());
        let is_one_line = !prefix.contains('\n') && prefix.len() < 2;
        indent = prefix.rsplit('\n').next().filter(|_| !is_one_line).map(str::to_owned);
        // The space before the brace of an inline table would end up before a comma.
        if let Some(last) = last.as_value_mut().filter(|it| text(it.decor().suffix()) == " ") {
            last.decor_mut().set_suffix("");
        }
    }
    table.insert(name, value.into());
    if let Some((mut key, indent)) = table.key_mut(name).zip(indent) {
        key.leaf_decor_mut().set_prefix(indent);
    }
}

fn is_same(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::String(one), Value::String(other)) => one.value() == other.value(),
        (Value::Integer(one), Value::Integer(other)) => one.value() == other.value(),
        (Value::Boolean(one), Value::Boolean(other)) => one.value() == other.value(),
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len()
                && one.iter().zip(other).all(|(one, other)| is_same(one, other))
        }
        _ => false,
    }
}

/// Adds a name to a list that does not have it.
pub(super) fn include(list: &mut Array, name: &str) {
    if !list.iter().any(|item| item.as_str().map(str::trim) == Some(name)) {
        comments::push(list, name.into());
    }
}

pub(super) fn retain(list: &mut Array, keep: impl Fn(&str) -> bool) {
    for index in (0..list.len()).rev() {
        if !list.get(index).and_then(Value::as_str).is_some_and(|name| keep(name.trim())) {
            comments::remove(list, index);
        }
    }
}

pub(super) fn odd() -> Refusal {
    Code::Conflict.because("the file is written in a way that cannot be edited; change it by hand")
}
