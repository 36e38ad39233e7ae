//! Loads from LDS by rows of lanes. A row mostly reads one word, or neighbouring ones.

use bytemuck::cast_slice_mut;

use crate::Vector;
use crate::number::lanes_of;

/// The lanes in a row.
const ROW: usize = 16;

#[derive(Clone, Copy)]
enum Pattern {
    Same,
    Neighbours,
    /// These lanes are active.
    Scattered(u16),
}

/// Each lane's place in LDS, before an offset is added.
pub(super) struct Rows<'a> {
    bases: &'a Vector,
    patterns: [Pattern; 64 / ROW],
}

impl<'a> Rows<'a> {
    #[inline(always)]
    pub fn of(bases: &'a Vector, lanes: u64) -> Self {
        let mut patterns = [Pattern::Same; 64 / ROW];
        for (number, row) in bases.as_chunks::<ROW>().0.iter().enumerate() {
            let is_apart = |step: u32| {
                let errors = (0..ROW).map(|it| row[it].wrapping_sub(step * it as u32) ^ row[0]);
                errors.fold(0, |all, it| all | it) == 0
            };
            patterns[number] = match (lanes >> (number * ROW)) as u16 {
                u16::MAX if row[1] == row[0] && is_apart(0) => Pattern::Same,
                u16::MAX if is_apart(4) => Pattern::Neighbours,
                own => Pattern::Scattered(own),
            };
        }
        Self { bases, patterns }
    }

    /// Reads each active lane's word at an offset. Beyond the end it is zero.
    #[inline(always)]
    pub fn gather(&self, lds: &[u8], offset: i32, to: &mut Vector) {
        let word = |at: usize| {
            let bytes = lds.get(at..at + 4).and_then(<[u8]>::first_chunk);
            bytes.map_or(0, |bytes| u32::from_le_bytes(*bytes))
        };
        for (number, words) in to.as_chunks_mut::<ROW>().0.iter_mut().enumerate() {
            let at =
                |lane: usize| self.bases[number * ROW + lane].wrapping_add_signed(offset) as usize;
            let scattered = match self.patterns[number] {
                Pattern::Same => {
                    *words = [word(at(0)); ROW];
                    continue;
                }
                Pattern::Neighbours => match lds.get(at(0)..at(0) + 4 * ROW) {
                    Some(bytes) => {
                        cast_slice_mut(words).copy_from_slice(bytes);
                        continue;
                    }
                    None => u16::MAX,
                },
                Pattern::Scattered(own) => own,
            };
            lanes_of(scattered.into()).for_each(|lane| words[lane] = word(at(lane)));
        }
    }
}
