//! Which entries of a code object an image is made from.

use std::collections::BTreeMap;

use super::additions::globals;
use super::attributes::{is_copied, is_shown};
use crate::symbols::dwarf::{Attribute, Entry};
use crate::view::carrier::Contents;

/// The entries in their own order, each with its parent. For a part, they are its functions, the
/// globals of their units, and all that those refer to.
pub fn entries<'a>(contents: &Contents<'a>) -> Vec<Entry<'a>> {
    let Some(info) = contents.loaded.object.debug_info() else {
        return Vec::new();
    };
    if contents.part.is_none() {
        return info.entries().collect();
    }
    let functions = contents.functions.iter();
    // Split DWARF leaves a unit with lines and no functions.
    let roots = functions
        .clone()
        .flat_map(|it| info.roots_at(it.range.start));
    let roots: BTreeMap<_, _> = roots.map(|root| (root.id(), root)).collect();
    let mut waiting: Vec<_> = (functions.filter_map(|it| info.function_at(it.range.start)))
        .chain(roots.values().copied())
        .chain(roots.values().copied().flat_map(globals))
        .collect();
    let mut chosen = BTreeMap::new();
    while let Some(entry) = waiting.pop() {
        if chosen.insert(entry.id(), entry).is_some() {
            continue;
        }
        waiting.extend(entry.parent());
        let references = (entry.attributes().iter()).filter(|(name, value)| {
            matches!(value, Attribute::Reference(_)) && is_copied(*name, value)
        });
        waiting.extend(references.filter_map(|(name, _)| entry.reference(*name)));
        if comes_whole(contents, entry) {
            waiting.extend(entry.children().filter(|child| is_shown(*child)));
        }
    }
    chosen.into_values().collect()
}

/// A unit, a namespace or the code of another part only holds what is wanted from it.
fn comes_whole(contents: &Contents<'_>, entry: Entry<'_>) -> bool {
    let is_elsewhere = !entry.ranges().is_empty() && contents.clip(entry.ranges()).is_empty();
    entry.parent().is_some() && entry.tag() != gimli::DW_TAG_namespace && !is_elsewhere
}
