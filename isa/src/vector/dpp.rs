//! Data-parallel primitives: each lane takes its first source from another lane.

use crate::Vector;
use crate::number::{Type, bit, field, lanes_of};
use crate::operand::mask_where;

pub(super) struct Dpp {
    /// The lane that each lane reads, unless it would lie outside the row or the wave.
    from: [Option<u8>; 64],
    /// The lanes that the row and bank masks let write.
    enabled: u64,
    /// A lane with nothing to read gets zero, instead of not writing.
    zero_fill: bool,
    fetch_inactive: bool,
}

impl Dpp {
    /// Decodes a DPP16 word. Gives nothing for a reserved control value.
    pub fn decode(word: u32, generation: u32) -> Option<Self> {
        let control = field(word, 16, 8) as usize;
        let amount = control % 16;
        let mut from = [None; 64];
        for (lane, from) in from.iter_mut().enumerate() {
            let (row, column) = (lane & !15, lane % 16);
            let source = match control {
                0x000..=0x0ff => Some(lane & !3 | control >> (2 * (lane % 4)) & 3),
                0x101..=0x10f => (column + amount < 16).then_some(lane + amount),
                0x111..=0x11f => (column >= amount).then(|| lane - amount),
                0x121..0x130 => Some(row + (column + 16 - amount) % 16),
                0x130 => (lane < 63).then_some(lane + 1),
                0x134 => Some((lane + 1) % 64),
                0x138 => lane.checked_sub(1),
                0x13c => Some((lane + 63) % 64),
                0x140 => Some(lane ^ 15),
                0x141 => Some(lane ^ 7),
                0x142 => row.checked_sub(1),
                0x143 => (lane >= 32).then_some(31),
                0x150..0x160 => Some(row + amount),
                0x160..0x170 => Some(lane ^ amount),
                _ => return None,
            };
            *from = source.map(|lane| lane as u8);
        }
        let (banks, rows) = (field(word, 27, 24), field(word, 31, 28));
        Some(Self {
            from,
            enabled: mask_where(|lane| {
                bit(rows, lane as u32 / 16) && bit(banks, lane as u32 / 4 % 4)
            }),
            zero_fill: bit(word, 19),
            fetch_inactive: generation >= 10 && bit(word, 18),
        })
    }

    /// Decodes a DPP8 word, which gives any permutation within each eight lanes.
    pub fn decode_8(word: u32, fetch_inactive: bool) -> Self {
        let from = std::array::from_fn(|lane| {
            Some((lane & !7) as u8 | (word >> (8 + 3 * (lane % 8)) & 7) as u8)
        });
        Self {
            from,
            enabled: u64::MAX,
            zero_fill: true,
            fetch_inactive,
        }
    }

    /// Permutes a source, and gives those of the active lanes that go on to write.
    #[inline(never)]
    pub fn permute(&self, words: &mut [Vector; 2], ty: Type, active: u64) -> u64 {
        let original = *words;
        let mut writing = active & self.enabled;
        for lane in lanes_of(writing) {
            let from =
                self.from[lane].filter(|from| self.fetch_inactive || active >> from & 1 != 0);
            for (words, original) in words
                .iter_mut()
                .zip(&original)
                .take(1 + usize::from(ty.is_wide()))
            {
                words[lane] = from.map_or(0, |from| original[usize::from(from)]);
            }
            if from.is_none() && !self.zero_fill {
                writing &= !(1 << lane);
            }
        }
        writing
    }
}
