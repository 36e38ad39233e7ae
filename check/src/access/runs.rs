//! Sorts an access's lanes into runs whose words lie side by side.

use multiversion::multiversion;
use wavestub_isa::{lanes_of, mask_where};

/// How each lane's address goes on from the one before it.
#[derive(Clone, Copy, Default)]
pub struct Layout {
    /// The words from one lane to the next in a run. Wide loads overlap in a stencil.
    pub step: u32,
    /// The lanes that are a step further, and those at the same address.
    further: u64,
    same: u64,
}

/// Neighbouring lanes, each a step further than the last.
pub struct Run {
    pub first: usize,
    pub count: u32,
    /// Those, and the ones after them that stay at the last one's address.
    pub lanes: u64,
}

impl Layout {
    /// For lanes of so many words each.
    #[inline]
    pub fn of(addresses: &[u64; 64], lanes: u64, words: usize) -> Self {
        let (first, mut step) = (lanes.trailing_zeros() as usize % 64, words as u32);
        if lanes & lanes << 1 == 0 {
            let (further, same) = (0, 0);
            return Self {
                step,
                further,
                same,
            };
        } else if addresses[(first + 1) % 64].wrapping_sub(addresses[first]) == 4 {
            step = 1;
        }
        let [further, same] = compare(addresses, 4 * step);
        Self {
            step,
            further,
            same,
        }
    }

    /// The runs of some lanes whose addresses have the same upper halves.
    #[inline(always)]
    pub fn runs(self, lanes: u64) -> impl Iterator<Item = Run> {
        let neighbours = lanes & lanes << 1;
        let same = self.same & neighbours;
        let further = self.further & neighbours & !(same << 1);
        lanes_of(lanes & !further & !same).map(move |first| {
            let count = 1 + (further >> first >> 1).trailing_ones();
            let all = 1 + ((further | same) >> first >> 1).trailing_ones();
            Run {
                first,
                count,
                lanes: u64::MAX >> (64 - all) << first,
            }
        })
    }
}

/// The lanes whose lower halves are so many bytes past the last one's, and those where they are equal.
#[multiversion(targets("x86_64+avx2+fma+bmi1+bmi2+lzcnt+popcnt"))]
fn compare(addresses: &[u64; 64], bytes: u32) -> [u64; 2] {
    let mut distances = [0; 64];
    for lane in 0..63 {
        distances[lane] = addresses[lane + 1].wrapping_sub(addresses[lane]) as u32;
    }
    let further = mask_where(|lane| distances[lane] == bytes) << 1;
    match further.count_zeros() {
        1 => [further, 0],
        _ => [further, mask_where(|lane| distances[lane] == 0) << 1],
    }
}
