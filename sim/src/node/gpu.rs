//! One GPU of the node: its size, and what its hardware and driver can do.

use std::str::FromStr;

use wavestub_arch::{Family, Target};
use wavestub_isa::Family as Isa;
use wavestub_kfd::{
    Apertures, Capability, Capability2, DebugProperties, DeviceEntry, GpuId, TrapMask,
};

use super::chips::{CHIPS, Chip};
use super::package::Package;

/// The most compute units that `:cus=` takes.
const MAX_COMPUTE_UNITS: u32 = 1024;
/// The runtime sizes a save area for at most this many waves in each shader engine.
const WAVES_PER_ENGINE: u32 = 512;

/// A GPU, as `--gpu` describes it.
#[derive(Clone, Debug)]
pub struct Gpu {
    /// Its position among the node's GPUs.
    pub index: u32,
    /// Its size and PCI ids.
    pub chip: Chip,
    /// The layouts of its save areas and scratch memory.
    pub family: &'static Family,
    /// Its instruction set.
    pub isa: wavestub_isa::Target,
    /// Whether its firmware is too old for debugging.
    pub old_firmware: bool,
    /// Whether its driver takes only the address-watch override, whatever the chip.
    pub no_override: bool,
    /// Whether its driver retries page faults unless a process says otherwise: `amdgpu.noretry=0`.
    pub xnack: bool,
    /// How it sits in the machine.
    pub package: Package,
}

/// The preset for a target. A supported target with none borrows one of its family.
fn preset(name: &str) -> Option<Chip> {
    CHIPS
        .iter()
        .find(|chip| chip.name == name)
        .copied()
        .or_else(|| {
            let target = Target::chips().find(|target| target.name == name)?;
            let is_kin = |chip: &&Chip| {
                Target::from_name(chip.name).is_some_and(|kin| kin.family == target.family)
            };
            Some(Chip {
                name: target.name,
                ..*CHIPS.iter().find(is_kin)?
            })
        })
}

impl FromStr for Gpu {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.split(':');
        let name = parts.next().unwrap_or_default();
        let known = preset(name).and_then(|chip| {
            let family = (Target::from_name(chip.name).or(Target::from_name(chip.like)))?.family;
            let isa = wavestub_isa::Target::named(chip.like)?;
            Some(Self {
                index: 0,
                chip,
                family,
                isa,
                old_firmware: false,
                no_override: false,
                xnack: false,
                package: Package::default(),
            })
        });
        let mut gpu = known.ok_or_else(|| {
            let names: Vec<_> = CHIPS.iter().map(|chip| chip.name).collect();
            format!("there is no GPU {name:?}; choose from {}", names.join(", "))
        })?;
        for option in parts {
            match option.split_once('=') {
                Some(("cus", count)) => gpu.resize(count)?,
                None if option == "old-firmware" => gpu.old_firmware = true,
                None if option == "no-override" => gpu.no_override = true,
                None if option == "xnack" && gpu.is_rdna() => {
                    return Err(format!("{name} cannot have xnack"));
                }
                None if option == "xnack" => gpu.xnack = true,
                None if Self::PACKAGES.contains(&option) => gpu.repackage(option)?,
                _ => {
                    return Err(format!(
                        "there is no option {option:?}; choose from cus=N, old-firmware, no-override, xnack, {}",
                        Self::PACKAGES.join(", ")
                    ));
                }
            }
        }
        Ok(gpu)
    }
}

impl Gpu {
    /// The watch slots of a device.
    pub const WATCH_SLOTS: usize = 4;
    /// The waves of one compute unit that can have scratch memory.
    pub const SCRATCH_WAVES_PER_UNIT: u32 = 32;
    /// AMD's PCI vendor id.
    pub const VENDOR_ID: u32 = 0x1002;

    fn resize(&mut self, count: &str) -> Result<(), String> {
        let step = self.chip.xccs * self.units_per_workgroup();
        let fits =
            |count: &u32| (step..=MAX_COMPUTE_UNITS).contains(count) && count.is_multiple_of(step);
        let count = count.parse().ok().filter(fits).ok_or_else(|| {
            format!(
                "cus must be a multiple of {step} from {step} to {MAX_COMPUTE_UNITS}, not {count:?}"
            )
        })?;
        let per_xcc = count / self.chip.xccs;
        self.chip.compute_units = count;
        self.chip.engines = self.chip.engines.min(count / step);
        if !self.is_rdna() {
            let needed = (per_xcc * Self::SCRATCH_WAVES_PER_UNIT).div_ceil(WAVES_PER_ENGINE);
            self.chip.engines = self.chip.engines.max(needed);
        }
        Ok(())
    }

    fn is_rdna(&self) -> bool {
        self.family.has_wave32()
    }

    /// The driver's name for it. Real ids are hashes, so these are far from the index too.
    pub fn id(&self) -> GpuId {
        GpuId((41_000 + 1_111 * self.index) % (1 << 16))
    }

    /// The minor number of its render node.
    pub fn render_minor(&self) -> u32 {
        128 + self.index
    }

    /// KFD's `gfx_target_version`, whose minor and stepping are the name's last two digits.
    pub fn version(&self) -> u32 {
        let digits = self.chip.name.trim_start_matches("gfx");
        let (major, rest) = digits.split_at(digits.len() - 2);
        let rest = u32::from_str_radix(rest, 16).unwrap_or_default();
        major.parse::<u32>().unwrap_or_default() * 10_000 + rest / 16 * 100 + rest % 16
    }

    /// The compute units that one workgroup can spread over.
    pub fn units_per_workgroup(&self) -> u32 {
        if self.is_rdna() { 2 } else { 1 }
    }

    /// The SIMDs of one compute unit.
    pub fn simds_per_unit(&self) -> u32 {
        if self.is_rdna() { 2 } else { 4 }
    }

    /// The shader arrays of one engine.
    pub fn arrays_per_engine(&self) -> u32 {
        if self.is_rdna() { 2 } else { 1 }
    }

    /// The wave slots of one SIMD.
    pub fn waves_per_simd(&self) -> u32 {
        match self.isa.family {
            Isa::Gfx900 | Isa::Gfx906 | Isa::Gfx908 => 10,
            Isa::Gfx90a | Isa::Gfx942 | Isa::Gfx950 => 8,
            Isa::Gfx101 => 20,
            Isa::Gfx103 | Isa::Gfx11 | Isa::Gfx115 | Isa::Gfx12 | Isa::Gfx125 => 16,
        }
    }

    /// The LDS of one compute unit, which is also the most that a workgroup gets.
    pub fn lds_bytes(&self) -> u32 {
        1024 * match self.isa.family {
            Isa::Gfx950 => 160,
            Isa::Gfx125 => 320,
            _ => 64,
        }
    }

    /// Its VRAM.
    pub fn vram_bytes(&self) -> u64 {
        self.chip.vram_gib << 30
    }

    /// Whether a kernel descriptor splits one register file into VGPRs and AccVGPRs.
    /// The same chips preload kernel arguments and have precise memory operations.
    pub fn is_cdna2_or_later(&self) -> bool {
        matches!(self.isa.family, Isa::Gfx90a | Isa::Gfx942 | Isa::Gfx950)
    }

    /// Whether a process can turn XNACK on.
    pub fn can_have_xnack(&self) -> bool {
        self.xnack || self.is_cdna2_or_later()
    }

    /// Whether several processes can be debugged on it at once.
    pub fn debugs_many_processes(&self) -> bool {
        self.is_cdna2_or_later() || self.isa.family >= Isa::Gfx11
    }

    /// Whether debugging excludes cooperative queues and those with a CU mask, and loses a wave
    /// that traps after releasing its vector registers: the driver's `kfd_dbg_has_cwsr_workaround`.
    pub fn has_save_workaround(&self) -> bool {
        (110_000..=110_003).contains(&self.version())
    }

    /// Whether the driver can debug its generation at all.
    pub fn is_gfx9_or_later(&self) -> bool {
        self.version() >= 90_000
    }

    /// The bits that its driver takes in a launch override.
    pub fn override_mask(&self) -> TrapMask {
        let usual = TrapMask::ARITHMETIC | TrapMask::ADDRESS_WATCH | TrapMask::MEMORY_VIOLATION;
        match self.isa.family {
            _ if self.no_override || !self.debugs_many_processes() => TrapMask::ADDRESS_WATCH,
            Isa::Gfx90a | Isa::Gfx11 => usual,
            _ => usual | TrapMask::WAVE_START | TrapMask::WAVE_END,
        }
    }

    /// Its `capability`.
    pub fn capability(&self) -> Capability {
        let mut capability =
            Capability::with_watchpoints(Self::WATCH_SLOTS as u32) | Capability::DOORBELL_2_0;
        let debug = Capability::DEBUG | Capability::LAUNCH_OVERRIDE | Capability::LAUNCH_MODE;
        capability.set(debug | Capability::SVM, self.is_gfx9_or_later());
        capability.set(
            Capability::DEBUG_FIRMWARE,
            self.is_gfx9_or_later() && !self.old_firmware,
        );
        capability.set(Capability::COHERENT_HOST_ACCESS, self.package.is_apu);
        capability.set(
            Capability::PRECISE_MEMORY,
            self.is_cdna2_or_later() || self.isa.family == Isa::Gfx125,
        );
        capability.set(Capability::PRECISE_ALU, self.isa.family >= Isa::Gfx12);
        capability
    }

    /// Its `capability2`.
    pub fn capability2(&self) -> Capability2 {
        let mut capability = Capability2::empty();
        capability.set(
            Capability2::LDS_OUT_OF_RANGE,
            self.isa.family == Isa::Gfx125,
        );
        capability
    }

    /// Its `debug_prop`.
    pub fn debug_properties(&self) -> DebugProperties {
        let (low, high) = match self.isa.family {
            Isa::Gfx942 => (7, 30),
            _ if self.is_rdna() => (7, 29),
            _ => (6, 29),
        };
        let mut properties = DebugProperties::with_watch_mask_bits(low, high);
        properties.set(
            DebugProperties::DISPATCH_INFO_ALWAYS_VALID,
            self.isa.family != Isa::Gfx90a,
        );
        properties
    }

    /// The version of its compute firmware.
    pub fn firmware(&self) -> u32 {
        match self.isa.family {
            _ if self.old_firmware => 40,
            Isa::Gfx900 => 33_240,
            Isa::Gfx906 => 472,
            Isa::Gfx942 => 177,
            _ => 150,
        }
    }

    /// Whether its firmware lets the runtime take scratch memory back from a live queue.
    pub fn reclaims_scratch_asynchronously(&self) -> bool {
        match self.isa.family {
            Isa::Gfx942 => self.firmware() >= 177,
            family => family == Isa::Gfx950,
        }
    }

    /// Its address ranges.
    pub fn apertures(&self) -> Apertures {
        let flat = wavestub_isa::Apertures::of(self.isa.family);
        Apertures {
            lds_base: flat.shared_base,
            lds_limit: flat.shared_base + u64::from(u32::MAX),
            scratch_base: flat.private_base,
            scratch_limit: flat.private_limit,
            gpuvm_base: 0x1_0000,
            gpuvm_limit: (1 << 47) - 1,
            gpu_id: self.id(),
            pad: 0,
        }
    }

    /// Its entry in a device snapshot, with no exception raised.
    pub fn entry(&self) -> DeviceEntry {
        let apertures = self.apertures();
        DeviceEntry {
            exception_status: Default::default(),
            lds_base: apertures.lds_base,
            lds_limit: apertures.lds_limit,
            scratch_base: apertures.scratch_base,
            scratch_limit: apertures.scratch_limit,
            gpuvm_base: apertures.gpuvm_base,
            gpuvm_limit: apertures.gpuvm_limit,
            gpu_id: self.id(),
            location_id: self.location().1,
            vendor_id: Self::VENDOR_ID,
            device_id: self.chip.device_id,
            revision_id: self.chip.revision,
            subsystem_vendor_id: Self::VENDOR_ID,
            subsystem_device_id: 0,
            fw_version: self.firmware(),
            gfx_target_version: self.version(),
            simd_count: self.chip.compute_units * self.simds_per_unit(),
            max_waves_per_simd: self.waves_per_simd(),
            array_count: self.chip.engines * self.arrays_per_engine(),
            simd_arrays_per_engine: self.arrays_per_engine(),
            num_xcc: self.chip.xccs,
            capability: self.capability(),
            debug_prop: self.debug_properties(),
            capability2: self.capability2(),
            pad: 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wave_slots(text: &str) -> u32 {
        let entry = text.parse::<Gpu>().unwrap().entry();
        entry.simd_count * entry.max_waves_per_simd
    }

    #[test]
    fn every_supported_target_is_a_gpu_with_its_own_version() {
        for target in Target::chips() {
            let gpu: Gpu = target.name.parse().unwrap();
            assert_eq!(Some(gpu.version()), target.version.map(|version| version.0));
        }
    }

    #[test]
    fn an_mi300x_and_an_enlarged_gfx90a_hold_9728_waves() {
        assert_eq!(wave_slots("gfx942"), 9728);
        assert_eq!(wave_slots("gfx90a:cus=304"), 9728);
    }

    #[test]
    fn a_bad_description_is_named() {
        for (text, named) in [
            ("gfx9", "\"gfx9\""),
            ("gfx9-generic", "\"gfx9-generic\""),
            ("gfx90a:cus=0", "\"0\""),
            ("gfx942:cus=12", "multiple of 8"),
            ("gfx90a:cpx", "no cpx mode"),
            ("gfx942:apu:qpx", "6 XCCs"),
            ("gfx950:apu", "only gfx942"),
            ("gfx1100:xnack", "cannot have xnack"),
            ("gfx90a:fast", "\"fast\""),
        ] {
            let error = text.parse::<Gpu>().unwrap_err();
            assert!(error.contains(named), "{error}");
        }
    }
}
