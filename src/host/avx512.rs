//! Where an XSAVE area keeps the registers that AVX-512 adds (Intel SDM 1, 13.5.5).

use std::ops::Range;

/// Where Linux puts XCR0, whose bits say which components the area has room for.
const ENABLED: usize = 464;
/// XSTATE_BV. A component whose bit is clear is all zero, whatever its bytes say.
const IN_USE: usize = 512;
/// The components: the masks, the upper halves of zmm0 to zmm15, and zmm16 to zmm31.
const COMPONENTS: [usize; 3] = [5, 6, 7];
const SIZES: [usize; 3] = [64, 512, 1024];
/// Intel leaves room for MPX before them, and AMD does not. Only the area's size tells which.
const INTEL: [usize; 3] = [1088, 1152, 1664];
const AMD: [usize; 3] = [832, 896, 1408];

/// One register, by its place in gdb's order: xmm16 to xmm31, ymm16h to ymm31h, k0 to k7, and zmm0h
/// to zmm31h.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Avx512Register(usize);

impl Avx512Register {
    pub fn nth(index: usize) -> Option<Self> {
        (index < 72).then_some(Self(index))
    }

    pub fn name(self) -> String {
        match self.0 {
            n @ ..16 => format!("xmm{}", n + 16),
            n @ ..32 => format!("ymm{n}h"),
            n @ ..40 => format!("k{}", n - 32),
            n => format!("zmm{}h", n - 40),
        }
    }

    /// Its component, its offset in that, and its size.
    fn place(self) -> (usize, usize, usize) {
        match self.0 {
            n @ ..16 => (2, 64 * n, 16),
            n @ ..32 => (2, 64 * (n - 16) + 16, 16),
            n @ ..40 => (0, 8 * (n - 32), 8),
            n @ ..56 => (1, 32 * (n - 40), 32),
            n => (2, 64 * (n - 56) + 32, 32),
        }
    }

    pub fn size(self) -> usize {
        self.place().2
    }

    /// Its bytes in an area, and its component's.
    fn locate(self, area: &[u8]) -> Option<[Range<usize>; 2]> {
        let (component, offset, size) = self.place();
        let start = layout(area)?[component];
        Some([
            start + offset..start + offset + size,
            start..start + SIZES[component],
        ])
    }

    fn bit(self) -> u8 {
        1 << COMPONENTS[self.place().0]
    }

    pub fn read(self, area: &[u8]) -> Option<Vec<u8>> {
        let [bytes, _] = self.locate(area)?;
        Some(match area[IN_USE] & self.bit() {
            0 => vec![0; bytes.len()],
            _ => area[bytes].to_vec(),
        })
    }

    /// `value` must have [`Self::size`] bytes.
    pub(super) fn write(self, area: &mut [u8], value: &[u8]) -> Option<()> {
        let [bytes, component] = self.locate(area)?;
        if area[IN_USE] & self.bit() == 0 {
            area[component].fill(0);
            area[IN_USE] |= self.bit();
        }
        area[bytes].copy_from_slice(value);
        Some(())
    }
}

/// The offsets of the components, if the area has them.
fn layout(area: &[u8]) -> Option<[usize; 3]> {
    let has_all = COMPONENTS
        .iter()
        .all(|bit| area.get(ENABLED).is_some_and(|it| it >> bit & 1 == 1));
    [INTEL, AMD]
        .into_iter()
        .find(|starts| has_all && area.len() >= starts[2] + SIZES[2])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(name: &str) -> Avx512Register {
        (0..)
            .map_while(Avx512Register::nth)
            .find(|it| it.name() == name)
            .unwrap()
    }

    /// Each 16-bit word holds its own offset.
    fn area(size: u16, enabled: u8, in_use: u8) -> Vec<u8> {
        let mut area: Vec<u8> = (0..size).step_by(2).flat_map(u16::to_le_bytes).collect();
        (area[ENABLED], area[IN_USE]) = (enabled, in_use);
        area
    }

    #[test]
    fn registers_lie_where_each_makers_processors_have_them() {
        let names = ["k0", "k7", "zmm0h", "zmm15h", "xmm16", "ymm17h", "zmm31h"];
        let intel = [1088, 1144, 1152, 1632, 1664, 1744, 2656];
        let amd = [832, 888, 896, 1376, 1408, 1488, 2400];
        // Skylake, Sapphire Rapids and Genoa.
        for (size, offsets) in [(2696, intel), (11008, intel), (2440, amd)] {
            let area = area(size, 0xe7, 0xe7);
            let offset =
                |name| bytemuck::pod_read_unaligned::<u16>(&named(name).read(&area).unwrap()[..2]);
            assert_eq!(names.map(offset), offsets);
        }
        // Milan keeps its protection keys so far out that its area is as large as Genoa's.
        assert_eq!(named("k0").read(&area(2440, 0x07, 0x07)), None);
    }

    #[test]
    fn a_component_that_is_not_in_use_is_zero_also_beside_a_written_register() {
        let mut area = area(2696, 0xe7, 0x07);
        assert_eq!(named("k1").read(&area).unwrap(), [0; 8]);
        named("k1").write(&mut area, &[9; 8]).unwrap();
        assert_eq!(
            ["k1", "k2"].map(|name| named(name).read(&area).unwrap()),
            [[9; 8], [0; 8]]
        );
    }
}
