//! Copies of pages of memory, as a replay changes them.

use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;

use crate::linux::PAGE_BYTES;

const BYTES: usize = PAGE_BYTES as usize;

/// A bit for each byte of a page.
#[derive(Clone)]
pub struct Mask([u64; BYTES / 64]);

impl Default for Mask {
    fn default() -> Self {
        Self([0; BYTES / 64])
    }
}

impl Mask {
    /// Each word that a range has bits in, and those bits.
    fn words(range: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
        (range.start / 64..range.end.div_ceil(64)).map(move |word| {
            let (first, end) = (
                range.start.saturating_sub(64 * word),
                (range.end - 64 * word).min(64),
            );
            (word, u64::MAX << first & u64::MAX >> (64 - end))
        })
    }

    pub fn has(&self, byte: usize) -> bool {
        self.0[byte / 64] >> (byte % 64) & 1 != 0
    }

    pub fn has_any(&self, range: Range<usize>) -> bool {
        Self::words(range).any(|(word, bits)| self.0[word] & bits != 0)
    }

    pub fn add(&mut self, range: Range<usize>) {
        Self::words(range).for_each(|(word, bits)| self.0[word] |= bits);
    }

    /// Adds the bytes of a range that `other` has, or that it lacks.
    pub fn add_where(&mut self, range: Range<usize>, other: &Self, has: bool) {
        let flip = if has { 0 } else { u64::MAX };
        Self::words(range).for_each(|(word, bits)| self.0[word] |= bits & (other.0[word] ^ flip));
    }
}

#[derive(Clone)]
pub struct Page {
    pub bytes: [u8; BYTES],
    pub written: Mask,
    /// The bytes that atomics have updated, as other workgroups may have at any time.
    pub updated: Mask,
}

/// By their addresses. Copies of the map share the pages that neither has changed since.
pub type Pages = HashMap<u64, Rc<Page>>;

/// Memory as it was when a dispatch started.
pub type Recording = HashMap<u64, Box<[u8; BYTES]>>;

/// Splits a range at the edges of pages: each page, the bytes in it, and their places in the range.
pub fn by_page(
    address: u64,
    length: usize,
) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let at = address.wrapping_add(done as u64);
        let skip = (at % PAGE_BYTES) as usize;
        let count = Some((BYTES - skip).min(length - done)).filter(|count| *count > 0)?;
        done += count;
        Some((at - skip as u64, skip..skip + count, done - count..done))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_has_exactly_the_bytes_of_its_ranges() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..300 {
            let (start, length) = (random.u64(..3 * PAGE_BYTES), random.usize(1..300));
            let mut total = 0;
            for (page, bytes, part) in by_page(start, length) {
                assert_eq!(
                    (page + bytes.start as u64, part.start),
                    (start + total as u64, total)
                );
                total += bytes.len();
                let mut mask = Mask::default();
                mask.add(bytes.clone());
                assert!((0..BYTES).all(|byte| mask.has(byte) == bytes.contains(&byte)));
                assert!(!mask.has_any(bytes.end..BYTES) && mask.has_any(0..bytes.start + 1));
            }
            assert_eq!(total, length);
        }
    }
}
