//! What the tests of code objects share: compiled samples, hand-made DWARF and seeded damage.

use std::ops::Range;

use bytes::Bytes;
use gimli::write::{DwarfUnit, EndianVec, Sections, Unit};
use wavestub_harness::Sample;

use super::dwarf::{DebugInfo, Mends, Reader};
use super::{ElfAddress, ObjectError};

/// A sample's bare code object.
pub fn compile(sample: Sample) -> Bytes {
    let sample = sample.flags(["--offload-device-only", "--no-gpu-bundle-output"]);
    std::fs::read(sample.build()).unwrap().into()
}

/// Reads back the DWARF of one unit that `fill` makes.
pub fn debug_info(fill: impl FnOnce(&mut Unit)) -> Result<DebugInfo, ObjectError> {
    let mut dwarf = DwarfUnit::new(gimli::Encoding {
        format: gimli::Format::Dwarf32,
        version: 5,
        address_size: 8,
    });
    fill(&mut dwarf.unit);
    let mut sections = Sections::new(EndianVec::new(gimli::LittleEndian));
    dwarf.write(&mut sections).unwrap();
    let section = |name: &str| {
        let found = sections.for_each(|id, data| {
            if id.name() == name {
                Err(data.slice())
            } else {
                Ok(())
            }
        });
        let bytes = found.err().map(Bytes::copy_from_slice);
        Ok(Reader::plain(bytes.unwrap_or_default()))
    };
    let mends = Mends::none();
    DebugInfo::read("", section, ElfAddress(0x1000)..ElfAddress(0x2000), mends)
}

/// The seeds of a property test: `quick` of them, or a hundred times as many in a long run.
pub fn seeds(quick: u64) -> Range<u64> {
    0..quick * if wavestub_harness::long() { 100 } else { 1 }
}

/// `original` with a few bytes of `within` changed, often to values at the edge of a range.
pub fn damaged(original: &[u8], within: Range<usize>, seed: u64) -> Bytes {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut bytes = original.to_vec();
    for _ in 0..random.usize(1..5) {
        let at = random.usize(within.clone());
        let run = at..(at + (1 << random.usize(0..4))).min(within.end);
        match random.u8(0..8) {
            0 => bytes[run].fill(0xff),
            1 => bytes[run].fill(0),
            2 | 3 => bytes[at] ^= 1 << random.u8(0..8),
            4 => bytes[at] = bytes[at].wrapping_add(1),
            5 => bytes[at] = original[random.usize(within.clone())],
            _ => bytes[at] = random.u8(..),
        }
    }
    bytes.into()
}
