//! The layout that LLVM's `AMDGPULowerModuleLDS` gives LDS variables, and a search over its inputs.

use std::cmp::Reverse;

use super::candidates::{Candidate, Field};

/// The most candidates of one kernel.
const MOST_CANDIDATES: usize = 256;
/// The most work for one kernel, in choices made and pairs of fields compared.
const MOST_KERNEL_WORK: usize = 1 << 20;
/// The same for a whole object.
const MOST_WORK: usize = 1 << 26;
/// LLVM aligns a variable to its size, up to this, for wide accesses.
const WIDEST_ACCESS: u32 = 16;

/// The work done for one object.
#[derive(Default)]
pub struct Work(usize);

/// The offset of each candidate, where every layout of `size` bytes has it at the same place.
pub fn agreed_offsets(candidates: &[Candidate], size: u32, work: &mut Work) -> Vec<Option<u32>> {
    if candidates.len() > MOST_CANDIDATES || work.0 > MOST_WORK {
        return Vec::new();
    }
    // Dynamic LDS follows the block, and its alignment rounds the size up.
    for roundings in [&[1][..], &[2, 4, 8, 16]] {
        let mut search = Search {
            candidates,
            size: size.into(),
            roundings,
            chosen: Vec::new(),
            layouts: Vec::new(),
            work: 0,
        };
        let finished = search.choose(0, 0);
        work.0 += search.work;
        if finished.is_none() {
            break;
        }
        if !search.layouts.is_empty() {
            return (0..candidates.len())
                .map(|index| search.agreed(index))
                .collect();
        }
    }
    Vec::new()
}

/// A field of a candidate, in the common block or in the kernel's own.
#[derive(Clone, Copy)]
struct Member<'a> {
    candidate: usize,
    field: &'a Field,
    common: bool,
}

/// Members and their offsets.
type Layout<'a> = Vec<(Member<'a>, u64)>;

struct Search<'a> {
    candidates: &'a [Candidate],
    size: u64,
    roundings: &'a [u64],
    chosen: Vec<Member<'a>>,
    /// Those of the right size.
    layouts: Vec<Layout<'a>>,
    work: usize,
}

impl<'a> Search<'a> {
    /// Tries every fate of the candidates from `index` on. None if that is too much work.
    fn choose(&mut self, index: usize, bytes: u64) -> Option<()> {
        self.work += 1 + self.candidates.len() + self.chosen.len();
        (self.work <= MOST_KERNEL_WORK).then_some(())?;
        let padding = |field: &Field| u64::from(alignment(field)) - 1;
        let rest = self.candidates[index..]
            .iter()
            .flat_map(|candidate| std::iter::once(&*candidate.whole).chain(candidate.parts.iter()));
        let most = bytes
            + self
                .chosen
                .iter()
                .map(|member| padding(member.field))
                .sum::<u64>()
            + rest
                .map(|field| u64::from(field.size) + padding(field))
                .sum::<u64>()
            + 3 * u64::from(WIDEST_ACCESS);
        if bytes > self.size || most < self.size {
            return Some(());
        }
        let Some(candidate) = self.candidates.get(index) else {
            self.judge();
            return Some(());
        };
        self.choose(index + 1, bytes)?;
        // The optimiser drops the parts that are never read.
        let split = (1..=candidate.parts.len()).map(|count| &candidate.parts[..count]);
        for fields in split.chain([std::slice::from_ref(&*candidate.whole)]) {
            for (common, possible) in [(false, candidate.own), (true, candidate.common)] {
                if !possible {
                    continue;
                }
                let before = self.chosen.len();
                self.chosen.extend(fields.iter().map(|field| Member {
                    candidate: index,
                    field,
                    common,
                }));
                let added: u64 = fields.iter().map(|field| u64::from(field.size)).sum();
                self.choose(index + 1, bytes + added)?;
                self.chosen.truncate(before);
            }
        }
        Some(())
    }

    /// Lays out what is chosen, and keeps that if the size is right.
    fn judge(&mut self) {
        // A kernel has the common block only if it uses something there.
        let mut common = self.chosen.iter().filter(|member| member.common).peekable();
        if common.peek().is_some()
            && !common.any(|member| self.candidates[member.candidate].reached)
        {
            return;
        }
        self.work += self.chosen.len().pow(2);
        let mut placed = Vec::new();
        let mut end = 0;
        for common in [true, false] {
            let members = self.chosen.iter().filter(|member| member.common == common);
            end = lay_out(members.copied().collect(), end, &mut placed);
        }
        if (self.roundings.iter()).any(|&rounding| end.next_multiple_of(rounding) == self.size) {
            self.work += self.candidates.len() * placed.len();
            self.layouts.push(placed);
        }
    }

    /// The candidate's offset, if every layout allows it.
    fn agreed(&self, index: usize) -> Option<u32> {
        let candidate = &self.candidates[index];
        let mut members = self.layouts.iter().flatten();
        let (first, at) = members.find(|(member, _)| member.candidate == index)?;
        let start = at.checked_sub(first.field.offset.into())?;
        let end = start + u64::from(candidate.whole.size);
        let allows = |layout: &Layout<'_>| {
            let own = || {
                layout
                    .iter()
                    .filter(|(member, _)| member.candidate == index)
            };
            let is_whole = own().any(|(member, _)| member.field.size == candidate.whole.size);
            match own().count() {
                // A variable that nothing uses may as well be shown in the padding.
                0 => {
                    let clear = |&(member, at): &(Member<'_>, u64)| {
                        end <= at || at + u64::from(member.field.size) <= start
                    };
                    candidate.unused_if_absent && layout.iter().all(clear)
                }
                parts if !is_whole && parts < candidate.parts.len() => false,
                _ => own().all(|(member, at)| *at == start + u64::from(member.field.offset)),
            }
        };
        self.layouts.iter().all(allows).then_some(start as u32)
    }
}

fn alignment(field: &Field) -> u32 {
    field
        .alignment
        .max(field.size.min(WIDEST_ACCESS).next_power_of_two())
}

/// Places one block after `start`, as LLVM's `performOptimizedStructLayout` does, and gives its end.
fn lay_out<'a>(mut members: Vec<Member<'a>>, start: u64, placed: &mut Layout<'a>) -> u64 {
    members.sort_by_key(|Member { field, .. }| {
        (Reverse(alignment(field)), Reverse(field.size), &field.name)
    });
    let aligned =
        |end: u64, member: &Member<'_>| end.next_multiple_of(alignment(member.field).into());
    let rounding = members
        .iter()
        .map(|member| member.field.type_alignment)
        .max();
    let mut end = members.first().map_or(start, |first| aligned(start, first));
    // Next comes the first of those that need the least padding.
    while let Some(index) = (0..members.len()).min_by_key(|&index| aligned(end, &members[index])) {
        let member = members.remove(index);
        let at = aligned(end, &member);
        placed.push((member, at));
        end = at + u64::from(member.field.size);
    }
    end.next_multiple_of(rounding.unwrap_or(1).into())
}
