//! Where `__shared__` variables live in LDS.
//!
//! Compilers fuse a kernel's LDS variables into one nameless block, and most leave no symbol or
//! location for them. But the block's layout follows a fixed rule (`layout`), and the kernel's
//! metadata gives its size. So we try every choice of variables that the kernel could be using
//! (`candidates`), and give an offset only where all choices of the right size agree.

mod candidates;
mod layout;
mod reach;
#[cfg(test)]
mod tests;

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ops::Range;

use super::dwarf::{Entry, EntryId};
use super::{CodeObject, ElfAddress, Symbol};

/// Each variable's offset under each kernel.
type Offsets = HashMap<EntryId, HashMap<ElfAddress, u32>>;

/// For each kernel, the variables whose bytes are known.
type Places = HashMap<ElfAddress, Vec<(Range<u64>, EntryId)>>;

/// What has been worked out for one code object.
#[derive(Debug, Default)]
pub(super) struct Cache(OnceCell<(Offsets, Places)>);

/// Whether some kernel of `object` is known to keep `variable` in LDS.
pub fn is_placed(object: &CodeObject, variable: Entry<'_>) -> bool {
    offsets(object).contains_key(&variable.id())
}

/// The LDS offset of `variable` while `kernel` runs, if that is certain.
pub fn offset(object: &CodeObject, kernel: &Symbol, variable: Entry<'_>) -> Option<u32> {
    offsets(object)
        .get(&variable.id())?
        .get(&kernel.range.start)
        .copied()
}

/// The bytes and the name of each variable whose place is certain while `kernel` runs, in order.
pub fn variables(object: &CodeObject, kernel: &Symbol) -> Vec<(Range<u64>, String)> {
    let places = layouts(object)
        .1
        .get(&kernel.range.start)
        .into_iter()
        .flatten();
    let name = |id: EntryId| Some(object.debug_info()?.entry(id).name()?.to_owned());
    let mut all =
        Vec::from_iter(places.filter_map(|(range, id)| Some((range.clone(), name(*id)?))));
    all.sort_by_key(|(range, _)| range.start);
    all.dedup_by(|(next, _), (kept, _)| next.start < kept.end);
    all
}

fn offsets(object: &CodeObject) -> &Offsets {
    &layouts(object).0
}

fn layouts(object: &CodeObject) -> &(Offsets, Places) {
    object.lds_cache.0.get_or_init(|| {
        let (mut offsets, mut places) = (Offsets::new(), Places::new());
        let mut work = layout::Work::default();
        for kernel in candidates::kernels(object) {
            let found = layout::agreed_offsets(&kernel.candidates, kernel.size, &mut work);
            for (candidate, offset) in kernel.candidates.iter().zip(found) {
                if let Some(offset) = offset {
                    offsets
                        .entry(candidate.id)
                        .or_default()
                        .insert(kernel.entry, offset);
                    let bytes =
                        u64::from(offset)..u64::from(offset) + u64::from(candidate.whole.size);
                    places
                        .entry(kernel.entry)
                        .or_default()
                        .push((bytes, candidate.id));
                }
            }
        }
        (offsets, places)
    })
}
