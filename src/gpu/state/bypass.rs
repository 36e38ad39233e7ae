//! Ways past a trap that need no step.
//!
//! A *bypass* is a copy of the instruction beneath a trap and a branch back, in the padding after
//! a function. A wave that is sent there runs on by itself, which saves a suspension.
//!
//! It is not in the undo log: a wave can be in it when the debugger dies, and it stays right
//! without the trap.

use std::collections::BTreeMap;
use std::ops::Range;

use wavestub_arch::instruction::{Flow, is_padding};

use super::{GpuState, WaveId};
use crate::gpu::Result;

/// The length of a word of padding, and of a branch.
const WORD: u64 = 4;

struct Bypass {
    at: u64,
    /// What it has replaced.
    padding: Vec<u8>,
}

impl Bypass {
    fn range(&self) -> Range<u64> {
        self.at..self.at + self.padding.len() as u64
    }
}

/// By the address of the instruction. One that can have none has an entry too.
#[derive(Default)]
pub struct Bypasses(BTreeMap<u64, Option<Bypass>>);

impl Bypasses {
    /// Where a wave goes in place of `origin`.
    pub fn of(&self, origin: u64) -> Option<u64> {
        Some(self.0.get(&origin)?.as_ref()?.at)
    }

    pub fn has_tried(&self, origin: u64) -> bool {
        self.0.contains_key(&origin)
    }

    /// Forgets those that a change of some code can have made wrong.
    pub(super) fn forget(&mut self, changed: &Range<u64>) {
        self.0.retain(|&origin, bypass| {
            let Some(own) = bypass.as_ref().map(Bypass::range) else {
                return !changed.contains(&origin);
            };
            let copied = origin..origin + (own.end - own.start - WORD);
            [own, copied]
                .iter()
                .all(|it| it.end <= changed.start || changed.end <= it.start)
        });
    }
}

impl GpuState {
    /// Gives the instruction that a wave is at a bypass, if one of the gaps after functions has room.
    /// Every queue of its GPU must be suspended.
    pub(in crate::gpu) fn lay_bypass(
        &mut self,
        id: WaveId,
        gaps: impl Iterator<Item = Range<u64>>,
    ) -> Result<()> {
        let wave = self.wave(id)?;
        let (origin, family) = (wave.state.pc(), wave.family());
        let next = self.fetch(wave, origin);
        let mut gaps = gaps.take_while(|_| next.flow() == Flow::Next);
        let place = gaps.find_map(|gap| {
            let bypass = self.room_in(gap, next.bytes().len() as u64 + WORD)?;
            let distance = origin.wrapping_sub(bypass.at + WORD).cast_signed();
            Some((bypass, family.branch(distance)?))
        });
        self.bypasses.0.insert(origin, None);
        if let Some((bypass, branch)) = place {
            (self.memory).write(bypass.at, &[next.bytes(), &branch].concat())?;
            self.bypasses.0.insert(origin, Some(bypass));
        }
        Ok(())
    }

    /// The first padding in a gap that no bypass has. Past anything else there may be code that
    /// has lost its symbol.
    fn room_in(&self, gap: Range<u64>, length: u64) -> Option<Bypass> {
        let taken = self.bypasses.0.values().flatten().map(Bypass::range);
        let at =
            (taken.filter(|it| gap.contains(&it.start))).fold(gap.start, |at, it| at.max(it.end));
        (at.checked_add(length)? <= gap.end).then_some(())?;
        let mut padding = vec![0; length as usize];
        self.memory.read(at, &mut padding).ok()?;
        (padding.as_chunks().0.iter().all(|it| is_padding(*it))).then_some(Bypass { at, padding })
    }

    /// Puts the padding back. The save areas must have no wave in a bypass.
    pub(in crate::gpu) fn remove_bypasses(&mut self) -> Result<()> {
        let all = std::mem::take(&mut self.bypasses.0).into_values().flatten();
        all.into_iter()
            .try_for_each(|it| self.memory.write(it.at, &it.padding))
    }
}
