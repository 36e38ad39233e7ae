//! A process's GPUs, and their marketing names.

use std::{fmt, fs};

use wavestub_arch::{GfxVersion, Target};
use wavestub_kfd::{Capability, DebugProperties, DeviceEntry, GpuId};

const AMDGPU_IDS: [&str; 2] = [
    "/opt/amdgpu/share/libdrm/amdgpu.ids",
    "/usr/share/libdrm/amdgpu.ids",
];
const PCI_IDS: [&str; 2] = ["/usr/share/hwdata/pci.ids", "/usr/share/misc/pci.ids"];
/// More XCCs than any device has.
const MAX_XCCS: u32 = 64;

/// A GPU, as one process sees it.
#[derive(Clone, Debug)]
pub struct Agent {
    /// The driver's id.
    pub id: GpuId,
    /// Its place among the process's GPUs, as `ROCR_VISIBLE_DEVICES` counts them.
    pub index: usize,
    /// The marketing name, or else the PCI ids.
    pub name: String,
    /// Its target, if it can be debugged.
    pub target: Option<&'static Target>,
    /// All that the driver says of it.
    pub device: DeviceEntry,
}

impl Agent {
    pub(in crate::gpu) fn new(device: DeviceEntry) -> Self {
        let mut agent = Self {
            id: device.gpu_id,
            index: 0,
            name: marketing_name(&device),
            target: None,
            device,
        };
        agent.target = agent.support().ok();
        agent
    }

    /// The chip's version.
    pub fn version(&self) -> GfxVersion {
        GfxVersion(self.device.gfx_target_version)
    }

    /// The target, or why the GPU cannot be debugged.
    pub fn support(&self) -> Result<&'static Target, &'static str> {
        let capability = self.device.capability;
        if !capability.contains(Capability::DEBUG) {
            Err("the driver has no debug support for it")
        } else if !capability.contains(Capability::DEBUG_FIRMWARE) {
            // The runtime announces itself to the driver only if every GPU has the capability.
            Err(
                "its firmware has no debug support, and so ROCm turns debugging off on every GPU: \
                 update the amdgpu firmware, or hide this GPU's render node from the process",
            )
        } else {
            Target::from_version(self.version()).ok_or(
                "it is not among the targets that this wavestub knows, so its waves run unseen",
            )
        }
    }

    pub(in crate::gpu) fn xccs(&self) -> u32 {
        self.device.num_xcc.clamp(1, MAX_XCCS)
    }

    /// The shader engines of one XCC.
    pub(in crate::gpu) fn engines(&self) -> u32 {
        self.device
            .array_count
            .checked_div(self.device.simd_arrays_per_engine)
            .unwrap_or(0)
    }

    /// Whether waves know their dispatch even if no debugger was there when they started.
    pub(in crate::gpu) fn always_sets_up_waves(&self) -> bool {
        self.device
            .debug_prop
            .contains(DebugProperties::DISPATCH_INFO_ALWAYS_VALID)
    }
}

impl fmt::Display for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU {} ({}, {})", self.index, self.name, self.version())
    }
}

fn marketing_name(device: &DeviceEntry) -> String {
    let search = |paths: [&str; 2], find: fn(&str, &DeviceEntry) -> Option<String>| {
        paths
            .into_iter()
            .find_map(|path| find(&String::from_utf8_lossy(&fs::read(path).ok()?), device))
    };
    search(AMDGPU_IDS, in_amdgpu_ids)
        .or_else(|| search(PCI_IDS, in_pci_ids))
        .unwrap_or_else(|| format!("device {:04x}:{:04x}", device.vendor_id, device.device_id))
}

/// Lines are `DEVICE, REVISION, NAME`, with the numbers in hex.
fn in_amdgpu_ids(text: &str, device: &DeviceEntry) -> Option<String> {
    text.lines().find_map(|line| {
        let mut columns = line.splitn(3, ',').map(str::trim);
        let mut number = || u32::from_str_radix(columns.next()?, 16).ok();
        let found = (number()?, number()?) == (device.device_id, device.revision_id);
        columns.next().filter(|_| found).map(str::to_owned)
    })
}

/// A vendor's line is followed by its devices', each indented by one tab.
fn in_pci_ids(text: &str, device: &DeviceEntry) -> Option<String> {
    let (vendor, wanted) = (
        format!("{:04x} ", device.vendor_id),
        format!("\t{:04x} ", device.device_id),
    );
    (text
        .lines()
        .skip_while(|line| !line.starts_with(&vendor))
        .skip(1))
    .take_while(|line| line.starts_with(['\t', '#']))
    .find_map(|line| Some(line.strip_prefix(&wanted)?.trim().to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn device() -> DeviceEntry {
        DeviceEntry {
            vendor_id: 0x1002,
            device_id: 0x740c,
            revision_id: 1,
            gfx_target_version: 90010,
            capability: Capability::DEBUG | Capability::DEBUG_FIRMWARE,
            ..Default::default()
        }
    }

    #[test]
    fn names_come_from_the_line_of_the_device_and_revision() {
        let amdgpu = "# list\n1.0.0\n740C,\t00,\tOther\n740C,\t01,\tCard, second edition\n";
        assert_eq!(
            in_amdgpu_ids(amdgpu, &device()).unwrap(),
            "Card, second edition"
        );
        let pci = "1001  A\n\t740c  Other\n1002  B\n# note\n\t7408  Other\n\t\t740c 0001  Other\n\t740c  Card\n";
        assert_eq!(in_pci_ids(pci, &device()).unwrap(), "Card");
        assert_eq!(
            in_pci_ids("1002  B\n1003  C\n\t740c  Other\n", &device()),
            None
        );
    }

    #[test]
    fn an_unsupported_gpu_says_why() {
        let why = |device| Agent::new(device).support().unwrap_err();
        assert_eq!(Agent::new(device()).target.unwrap().name, "gfx90a");
        assert!(
            why(DeviceEntry {
                gfx_target_version: 90400,
                ..device()
            })
            .contains("target")
        );
        assert!(
            why(DeviceEntry {
                capability: Capability::DEBUG,
                ..device()
            })
            .contains("firmware")
        );
        assert!(
            why(DeviceEntry {
                capability: Capability::empty(),
                ..device()
            })
            .contains("driver")
        );
    }
}
