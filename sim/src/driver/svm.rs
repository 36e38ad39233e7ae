//! Shared virtual memory, and the XNACK mode (the driver's `kfd_svm.c`).
//!
//! Pages never move: locations are kept only to be reported.

use std::ops::Range;

use nix::errno::Errno;
use rangemap::RangeMap;
use wavestub_kfd::{GpuId, SetXnackMode, Svm, SvmAttribute, SvmAttributeKind as Kind, SvmFlags};

use super::memory::PAGE;
use super::process::Process;
use crate::gpu::HostRights;
use crate::node::Node;

/// 2 MiB of pages.
const DEFAULT_GRANULARITY: u32 = 9;
const MAX_GRANULARITY: u32 = 0x3f;

/// The attributes of a range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attributes {
    preferred: u32,
    prefetched: u32,
    granularity: u32,
    flags: SvmFlags,
    /// A bit for each GPU that may reach it and draw its pages to itself.
    access: u64,
    /// A bit for each GPU that may reach it where it is.
    in_place: u64,
}

/// The ranges that have been given attributes.
pub type Ranges = RangeMap<u64, Attributes>;

fn bit_of(node: &Node, id: u32) -> nix::Result<u64> {
    Ok(1 << node.position(GpuId(id)).ok_or(Errno::EINVAL)?)
}

impl Attributes {
    fn new(xnack: bool) -> Self {
        Self {
            preferred: Svm::NOWHERE,
            prefetched: Svm::NOWHERE,
            granularity: DEFAULT_GRANULARITY,
            flags: SvmFlags::HOST_ACCESS | SvmFlags::COHERENT,
            access: if xnack { u64::MAX } else { 0 },
            in_place: 0,
        }
    }

    fn with(
        mut self,
        node: &Node,
        &SvmAttribute { kind, value }: &SvmAttribute,
    ) -> nix::Result<Self> {
        let gpu = bit_of(node, value);
        match (Kind::from_raw(kind).ok_or(Errno::EINVAL)?, value) {
            (Kind::PreferredLocation, Svm::HOST | Svm::NOWHERE) => self.preferred = value,
            (Kind::PreferredLocation, _) => self.preferred = gpu.and(Ok(value))?,
            (Kind::PrefetchLocation, Svm::HOST) => self.prefetched = value,
            (Kind::PrefetchLocation, _) => self.prefetched = gpu.and(Ok(value))?,
            (kind @ (Kind::Access | Kind::AccessInPlace | Kind::NoAccess), _) => {
                let gpu = gpu?;
                let bit_if = |wanted| if kind == wanted { gpu } else { 0 };
                self.access = self.access & !gpu | bit_if(Kind::Access);
                self.in_place = self.in_place & !gpu | bit_if(Kind::AccessInPlace);
            }
            (Kind::SetFlags, _) => self.flags |= SvmFlags::from_bits_retain(value),
            (Kind::ClearFlags, _) => self.flags -= SvmFlags::from_bits_retain(value),
            (Kind::Granularity, _) => self.granularity = value.min(MAX_GRANULARITY),
        }
        Ok(self)
    }

    /// What the GPU at `position` may do.
    fn rights(&self, position: usize) -> HostRights {
        let readable = (self.access | self.in_place) >> position & 1 != 0;
        HostRights {
            readable,
            writable: !self.flags.contains(SvmFlags::GPU_READ_ONLY),
            executable: self.flags.contains(SvmFlags::GPU_EXECUTE),
        }
    }
}

/// Fills `asked` in with what holds for all of `parts`, of which there is at least one.
fn summarise(node: &Node, parts: &[Attributes], asked: &mut SvmAttribute) -> nix::Result<()> {
    let location = |of: fn(&Attributes) -> u32| match of(&parts[0]) {
        first if parts.iter().all(|part| of(part) == first) => first,
        _ => Svm::NOWHERE,
    };
    let common = |of: fn(&Attributes) -> u64| parts.iter().fold(u64::MAX, |all, it| all & of(it));
    match Kind::from_raw(asked.kind) {
        Some(Kind::PreferredLocation) => asked.value = location(|it| it.preferred),
        Some(Kind::PrefetchLocation) => asked.value = location(|it| it.prefetched),
        Some(Kind::SetFlags) => asked.value = common(|it| it.flags.bits().into()) as u32,
        Some(Kind::ClearFlags) => asked.value = common(|it| (!it.flags.bits()).into()) as u32,
        Some(Kind::Granularity) => {
            asked.value = (parts.iter()).fold(u32::MAX, |least, it| least.min(it.granularity));
        }
        Some(Kind::Access) => {
            asked.kind = match bit_of(node, asked.value)? {
                gpu if common(|it| it.access) & gpu != 0 => Kind::Access,
                gpu if common(|it| it.in_place) & gpu != 0 => Kind::AccessInPlace,
                _ => Kind::NoAccess,
            } as u32;
        }
        Some(Kind::AccessInPlace | Kind::NoAccess) | None => return Err(Errno::EINVAL),
    }
    Ok(())
}

impl Process {
    /// Whether its waves retry an access that finds no page.
    fn has_xnack(&self) -> bool {
        self.devices.iter().any(|device| device.vm.space.xnack)
    }

    /// Answers `SET_XNACK_MODE`.
    pub(super) fn set_xnack(&mut self, node: &Node, mode: &mut SetXnackMode) -> nix::Result<()> {
        match mode.xnack_enabled {
            asks if asks < 0 => mode.xnack_enabled = self.has_xnack().into(),
            _ if !self.queues.is_empty() => return Err(Errno::EBUSY),
            1.. if !node.gpus.iter().all(|gpu| gpu.can_have_xnack()) => return Err(Errno::EPERM),
            on => (self.devices.iter_mut()).for_each(|device| device.vm.space.xnack = on != 0),
        }
        Ok(())
    }

    /// Answers `SVM`, whose attributes lie at `array`.
    pub(super) fn svm(&mut self, node: &Node, request: &Svm, array: u64) -> nix::Result<()> {
        let (start, size) = (request.start_addr, request.size);
        if start == 0 || size == 0 || !(start | size).is_multiple_of(PAGE) {
            return Err(Errno::EINVAL);
        }
        let range = start..start.checked_add(size).ok_or(Errno::EOVERFLOW)?;
        let mut attributes: Vec<SvmAttribute> = self.user.array(array, request.nattr)?;
        for address in [range.start, range.end - 1] {
            self.user.read(address, &mut [0])?;
        }
        if (self.devices.iter()).any(|device| device.vm.space.overlaps(&range)) {
            return Err(Errno::EADDRINUSE);
        }
        let fresh = Attributes::new(self.has_xnack());
        let known = (self.svm.overlapping(&range))
            .map(|(part, old)| (part.start.max(range.start)..part.end.min(range.end), *old));
        match request.op {
            Svm::SET => {
                let unknown = self.svm.gaps(&range).map(|gap| (gap, fresh));
                for (part, old) in known.chain(unknown).collect::<Vec<_>>() {
                    let new = attributes
                        .iter()
                        .try_fold(old, |it, next| it.with(node, next))?;
                    for (position, device) in self.devices.iter_mut().enumerate() {
                        (device.vm.space.host).insert(part.clone(), new.rights(position));
                    }
                    self.svm.insert(part, new);
                }
                Ok(())
            }
            Svm::GET => {
                let mut parts: Vec<_> = known.map(|(_, attributes)| attributes).collect();
                if parts.is_empty() {
                    parts.push(fresh);
                }
                (attributes.iter_mut()).try_for_each(|asked| summarise(node, &parts, asked))?;
                self.user.write(array, bytemuck::cast_slice(&attributes))
            }
            _ => Err(Errno::EINVAL),
        }
    }

    /// Whether all of `range` is shared virtual memory that the GPUs never lose sight of.
    pub(super) fn is_always_mapped(&self, range: &Range<u64>) -> bool {
        self.svm
            .get_key_value(&range.start)
            .is_some_and(|(whole, attributes)| {
                range.end <= whole.end && attributes.flags.contains(SvmFlags::GPU_ALWAYS_MAPPED)
            })
    }

    /// Drops the attributes of a range that the process has unmapped.
    pub(super) fn forget_svm(&mut self, range: Range<u64>) {
        for device in &mut self.devices {
            device.vm.space.host.remove(range.clone());
        }
        self.svm.remove(range);
    }
}
