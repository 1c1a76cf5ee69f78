//! Adding and removing tables and list items so that comments stay beside what they describe.
//!
//! `toml_edit` keeps each comment with what comes after it, even one at the end of a line.

use toml_edit::{Array, Decor, DocumentMut, Item, RawString, Table, Value};

pub(super) fn text(raw: Option<&RawString>) -> String {
    raw.and_then(RawString::as_str).unwrap_or_default().to_owned()
}

/// Visits `table` and all the tables in it that have a header.
pub(super) fn each_table(table: &mut Table, visit: &mut dyn FnMut(&mut Table)) {
    if table.position().is_some() && !table.is_implicit() && !table.is_dotted() {
        visit(table);
    }
    for (_, item) in table.iter_mut() {
        match item {
            Item::Table(inner) => each_table(inner, visit),
            Item::ArrayOfTables(list) => list.iter_mut().for_each(|it| each_table(it, visit)),
            _ => {}
        }
    }
}

/// Changes the lines between the table at `position` and the next, or the end of the file.
fn edit_gap(document: &mut DocumentMut, position: isize, edit: impl Fn(&str) -> String) {
    let mut later = Vec::new();
    each_table(document, &mut |table| later.extend(table.position().filter(|&it| it > position)));
    let Some(next) = later.into_iter().min() else {
        return document.set_trailing(edit(&text(Some(document.trailing()))));
    };
    each_table(document, &mut |table| {
        if table.position() == Some(next) {
            let lines = edit(&text(table.decor().prefix()));
            table.decor_mut().set_prefix(lines);
        }
    });
}

/// Takes the comments that end the table at `position`, such as settings that are switched off,
/// so that they can stay ahead of a table that is put in after it.
pub(super) fn take_closing(document: &mut DocumentMut, position: isize) -> String {
    let taken = std::cell::Cell::new(String::new());
    let mut is_last = true;
    each_table(document, &mut |table| is_last &= table.position() <= Some(position));
    edit_gap(document, position, |gap| {
        let comments = gap.split_inclusive('\n').take_while(|line| line.contains('#'));
        let (closing, rest) = gap.split_at(comments.map(str::len).sum());
        // With no blank line after them, they introduce the next table.
        if closing.is_empty() || !(is_last || rest.contains('\n')) {
            return gap.to_owned();
        }
        taken.set(format!("{}\n", closing.trim_end_matches('\n')));
        rest.to_owned()
    });
    taken.into_inner()
}

/// Keeps the comments above a table that was removed: they may be about more than it.
pub(super) fn leave_behind(document: &mut DocumentMut, removed: &Table) {
    let above = text(removed.decor().prefix());
    if let Some(position) = removed.position().filter(|_| above.contains('#')) {
        edit_gap(document, position, |gap| {
            let is_apart = gap.is_empty() || gap.starts_with('\n');
            format!("{}\n{}{gap}", above.trim_end(), if is_apart { "" } else { "\n" })
        });
    }
}

/// Adds an item, on a line of its own if the last one is.
pub(super) fn push(list: &mut Array, mut value: Value) {
    gather_trailing(list);
    let before = list.iter().last().map(|last| text(last.decor().prefix()));
    let indent = before.as_ref().and_then(|it| it.rsplit_once('\n')).map(|(_, indent)| indent);
    let trailing = text(Some(list.trailing()));
    let prefix = match (trailing.rsplit_once('\n'), indent) {
        (Some((comments, end)), indent) => {
            list.set_trailing(format!("\n{end}"));
            format!("{comments}\n{}", indent.unwrap_or("    "))
        }
        (None, Some(indent)) => format!("\n{indent}"),
        (None, None) => if list.is_empty() { "" } else { " " }.to_owned(),
    };
    *value.decor_mut() = Decor::new(prefix, "");
    list.push_formatted(value);
}

/// Removes an item, and the comment at the end of its line if it has the line to itself.
pub(super) fn remove(list: &mut Array, index: usize) {
    gather_trailing(list);
    let before = text(list.remove(index).decor().prefix());
    let join = |after: String| match (before.rsplit_once('\n'), after.split_once('\n')) {
        (Some((earlier, _)), Some((_, later))) => format!("{earlier}\n{later}"),
        (None, Some(_)) => after,
        (_, None) => before.clone(),
    };
    match list.get_mut(index) {
        Some(next) => {
            let prefix = join(text(next.decor().prefix()));
            next.decor_mut().set_prefix(prefix);
        }
        None => {
            let after = text(Some(list.trailing()));
            if before.contains('\n') || after.contains('\n') {
                list.set_trailing(join(after));
            }
        }
    }
}

/// Without a comma after the last item, what follows that is kept as its suffix.
fn gather_trailing(list: &mut Array) {
    let Some(last) = list.iter_mut().last() else { return };
    let suffix = text(last.decor().suffix());
    last.decor_mut().set_suffix("");
    list.set_trailing(suffix + &text(Some(list.trailing())));
}
