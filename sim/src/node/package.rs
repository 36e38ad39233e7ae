//! How a GPU sits in the machine: a card or an APU, whole or in compute partitions.

use super::Gpu;

/// The package that a GPU is, or is a partition of.
#[derive(Clone, Copy, Debug, Default)]
pub struct Package {
    /// Its position among the node's packages.
    pub index: u32,
    /// Whether it is an MI300A, whose memory is the host's.
    pub is_apu: bool,
    /// Which of its partitions this GPU is.
    pub partition: u32,
    /// How many partitions it has, unless it is whole.
    partitions: Option<u32>,
}

impl Gpu {
    /// The suffixes that [`Self::repackage`] takes.
    pub(super) const PACKAGES: [&str; 5] = ["apu", "dpx", "tpx", "qpx", "cpx"];

    /// Makes it an APU, or chooses a partition mode.
    pub(super) fn repackage(&mut self, suffix: &str) -> Result<(), String> {
        let (chip, package) = (&mut self.chip, &mut self.package);
        if suffix == "apu" {
            if chip.name != "gfx942" || package.is_apu || package.partitions.is_some() {
                return Err("only gfx942 can be an apu, and before it is partitioned".into());
            }
            chip.compute_units = chip.compute_units / chip.xccs * 6;
            (chip.device_id, chip.xccs, chip.vram_gib) = (0x74a0, 6, 128);
            package.is_apu = true;
            return Ok(());
        }
        let count = match suffix {
            "dpx" => 2,
            "tpx" => 3,
            "qpx" => 4,
            _ => chip.xccs,
        };
        if chip.xccs == 1 || !chip.xccs.is_multiple_of(count) {
            return Err(format!(
                "{} has {} XCCs, so it has no {suffix} mode",
                chip.name, chip.xccs
            ));
        }
        package.partitions = Some(count);
        Ok(())
    }

    /// The GPUs that the driver makes of the package at this position.
    pub(super) fn into_partitions(mut self, index: u32) -> impl Iterator<Item = Self> {
        let count = self.package.partitions.unwrap_or(1);
        self.package.index = index;
        self.chip.xccs /= count;
        self.chip.compute_units /= count;
        self.chip.vram_gib /= u64::from(count);
        (0..count).map(move |partition| {
            let mut gpu = self.clone();
            gpu.package.partition = partition;
            gpu
        })
    }

    /// Its PCI domain, and KFD's `location_id`. Each APU is the same device of a domain of its own,
    /// and the driver gives a partition's number as the function.
    pub fn location(&self) -> (u32, u32) {
        let Package {
            index, partition, ..
        } = self.package;
        match self.package.is_apu {
            true => (index, 2 << 8 | partition),
            false => (0, (3 + index) << 8 | partition),
        }
    }
}
