//! The `DBG_TRAP` operations that read a debugged process's state or change its settings.

use bytemuck::Pod;
use nix::errno::Errno;
use wavestub_kfd::debug::*;
use wavestub_kfd::{
    Capability, Capability2, DebugFlags, DeviceEntry, Exceptions, GpuId, QueueId, TrapMask,
};

use super::exceptions::Source;
use super::process::Process;
use crate::gpu::{DebugControls, UserMemory};
use crate::node::{Feature, Node};

/// Stores as much of `data` as the caller has room for, and tells it the whole size.
pub fn copy_out(user: &UserMemory, address: u64, size: &mut u32, data: &[u8]) -> nix::Result<()> {
    let room = std::mem::replace(size, data.len() as u32) as usize;
    user.write(address, &data[..data.len().min(room)])
}

/// Fills a snapshot's buffer. `entries` gives an entry, and its exceptions to clear on delivery.
fn snapshot<'a, T: Pod>(
    user: &UserMemory,
    (clear, address): (Exceptions, u64),
    (count, entry_size): (&mut u32, &mut u32),
    entries: impl ExactSizeIterator<Item = (T, &'a mut Exceptions)>,
) -> nix::Result<()> {
    let (room, stride) = (std::mem::replace(count, entries.len() as u32), *entry_size);
    if stride == 0 {
        return Err(Errno::EINVAL);
    }
    *entry_size = stride.min(size_of::<T>() as u32);
    for (index, (entry, raised)) in (0..u64::from(room)).zip(entries) {
        let bytes = &bytemuck::bytes_of(&entry)[..*entry_size as usize];
        user.write(address.wrapping_add(index * u64::from(stride)), bytes)?;
        *raised -= clear;
    }
    Ok(())
}

impl Process {
    /// The debug registers. They are the same on every GPU, but for the watches.
    fn controls(&mut self) -> impl Iterator<Item = &mut DebugControls> {
        self.devices
            .iter_mut()
            .map(|device| &mut device.vm.controls)
    }

    pub(super) fn subscribe(&mut self, exceptions: Exceptions) -> nix::Result<()> {
        let pending = self
            .sources()
            .into_iter()
            .filter_map(|source| self.raised(source).copied())
            .collect();
        let session = self.session.as_mut().ok_or(Errno::EINVAL)?;
        session.subscribed = exceptions;
        session.notify(pending);
        Ok(())
    }

    pub(super) fn set_override(&mut self, request: &mut SetWaveLaunchOverride) -> nix::Result<()> {
        let masks = || {
            self.devices
                .iter()
                .map(|device| device.vm.gpu.override_mask())
        };
        let supported = masks().fold(TrapMask::all(), TrapMask::intersection);
        let changed = std::mem::replace(&mut request.support_request_mask, supported);
        let is_basic = supported == TrapMask::ADDRESS_WATCH;
        let mode = match OverrideMode::from_raw(request.override_mode) {
            Some(OverrideMode::Replace) | None if is_basic => return Err(Errno::EINVAL),
            mode => mode.ok_or(Errno::EPERM)?,
        };
        if !supported.contains(changed) {
            return Err(Errno::EACCES);
        }
        let values = request.enable_mask & changed;
        for controls in self.controls() {
            request.enable_mask = controls.traps;
            (controls.traps, controls.override_mode) = ((controls.traps - changed) | values, mode);
        }
        Ok(())
    }

    pub(super) fn set_launch_mode(&mut self, mode: u32) -> nix::Result<()> {
        let mode = LaunchMode::from_raw(mode).ok_or(Errno::EINVAL)?;
        self.controls()
            .for_each(|controls| controls.launch_mode = mode);
        Ok(())
    }

    pub(super) fn set_flags(&mut self, request: &mut SetFlags) -> nix::Result<()> {
        let all_have = |capability| {
            self.devices
                .iter()
                .all(|device| device.vm.gpu.capability().contains(capability))
        };
        let mut supported = DebugFlags::empty();
        supported.set(
            DebugFlags::PRECISE_MEMORY,
            all_have(Capability::PRECISE_MEMORY),
        );
        supported.set(DebugFlags::PRECISE_ALU, all_have(Capability::PRECISE_ALU));
        let mut others = self.devices.iter().map(|it| it.vm.gpu.capability2());
        supported.set(
            DebugFlags::LDS_OUT_OF_RANGE,
            others.all(|it| it.contains(Capability2::LDS_OUT_OF_RANGE)),
        );
        let previous = self
            .controls()
            .next()
            .map(|controls| controls.flags)
            .unwrap_or_default();
        let flags = std::mem::replace(&mut request.flags, previous);
        if !supported.contains(flags) {
            return Err(Errno::EACCES);
        }
        self.controls().for_each(|controls| controls.flags = flags);
        Ok(())
    }

    pub(super) fn query_event(&mut self, query: &mut QueryDebugEvent) -> nix::Result<()> {
        let subscribed = self.session.as_ref().ok_or(Errno::EINVAL)?.subscribed;
        let clear = std::mem::take(query).exception_mask;
        for source in self.sources() {
            let Some(raised) = self
                .raised(source)
                .filter(|raised| raised.intersects(subscribed))
            else {
                continue;
            };
            query.exception_mask = std::mem::replace(raised, *raised - clear);
            match source {
                Source::Queue(id) => {
                    (query.queue_id, query.gpu_id) = (id, self.queues[&id].setup.gpu_id)
                }
                Source::Device(position) => query.gpu_id = self.devices[position].vm.gpu.id(),
                Source::Process => {}
            }
            return Ok(());
        }
        Err(Errno::EAGAIN)
    }

    pub(super) fn query_info(
        &mut self,
        node: &Node,
        user: &UserMemory,
        query: &mut QueryExceptionInfo,
    ) -> nix::Result<()> {
        let exception = Exceptions::from_code(query.exception_code).ok_or(Errno::EINVAL)?;
        let source = if Exceptions::QUEUE.contains(exception) {
            Source::Queue(QueueId(query.source_id))
        } else if Exceptions::DEVICE.contains(exception) {
            Source::Device(node.position(GpuId(query.source_id)).ok_or(Errno::EINVAL)?)
        } else {
            Source::Process
        };
        let raised = self.raised(source).ok_or(Errno::EINVAL)?;
        if !raised.contains(exception) {
            return Err(Errno::ENODATA);
        }
        let clears = query.clear_exception != 0;
        raised.set(exception, !clears);
        let data = match source {
            Source::Device(position) if exception == Exceptions::DEVICE_MEMORY_VIOLATION => {
                let kept = &mut self.devices[position].fault;
                let fault = if clears { kept.take() } else { *kept };
                // Most drivers keep the record, but never note its size.
                (fault.filter(|_| node.has(Feature::FaultData)))
                    .map(|fault| bytemuck::bytes_of(&fault).to_vec())
                    .unwrap_or_default()
            }
            _ if exception == Exceptions::PROCESS_RUNTIME => {
                bytemuck::bytes_of(&self.runtime).to_vec()
            }
            _ => Vec::new(),
        };
        copy_out(user, query.info_ptr, &mut query.info_size, &data)
    }

    pub(super) fn snapshot_queues(
        &mut self,
        user: &UserMemory,
        request: &mut GetQueueSnapshot,
    ) -> nix::Result<()> {
        let entries = self
            .queues
            .values_mut()
            .map(|queue| (queue.entry(), &mut queue.raised));
        let sizes = (&mut request.num_queues, &mut request.entry_size);
        snapshot(
            user,
            (request.exception_mask, request.snapshot_buf_ptr),
            sizes,
            entries,
        )
    }

    pub(super) fn snapshot_devices(
        &mut self,
        user: &UserMemory,
        request: &mut GetDeviceSnapshot,
    ) -> nix::Result<()> {
        let entries = self.devices.iter_mut().map(|device| {
            (
                DeviceEntry {
                    exception_status: device.raised,
                    ..device.vm.gpu.entry()
                },
                &mut device.raised,
            )
        });
        let sizes = (&mut request.num_devices, &mut request.entry_size);
        snapshot(
            user,
            (request.exception_mask, request.snapshot_buf_ptr),
            sizes,
            entries,
        )
    }
}
