//! Which ioctl goes where, and the answers that need no state.

use anyhow::bail;
use nix::errno::Errno;
use nix::time::ClockId;
use wavestub_kfd::*;

use super::ioctl::{NUMBER, Pending, TYPE, answer, is};
use super::process::Process;
use super::{Driver, Shared, drm, gem};
use crate::gpu;
use crate::link::Call;
use crate::node::DeviceFile;

/// The request for SMI events, which wavesim does not have. The runtime copes with a refusal.
const SMI_EVENTS: u32 = 0x1f;

impl Driver {
    pub(super) fn ioctl(&mut self, file: DeviceFile, call: Call) -> anyhow::Result<()> {
        self.shared.statistics.calls += 1;
        let request = call.request.operands[0] as u32;
        let for_kfd = TYPE.get(request) == u32::from(IOCTL_TYPE);
        let usable = match file {
            _ if for_kfd != (file == DeviceFile::Kfd) => Err(Errno::ENOTTY),
            DeviceFile::Kfd if call.opener() != call.pid => Err(Errno::EBADF),
            DeviceFile::Kfd => Ok(()),
            DeviceFile::Render(_) => self.admit(call.pid),
        };
        let process = usable.and_then(|()| self.processes.get_mut(&call.pid).ok_or(Errno::EBADF));
        let too_new = self.shared.node.driver.minor < DEBUG_MINOR_VERSION
            && NUMBER.get(request) >= NUMBER.get(RuntimeEnable::REQUEST);
        match (process, file) {
            (Err(error), _) => call.answer(Err(error)),
            (Ok(process), DeviceFile::Render(position)) => {
                // The address space is the opener's, also when a debugger has borrowed the file.
                let user = process.user.clone();
                match self.processes.get_mut(&call.opener()) {
                    Some(opener) if gem::is_about_buffers(request) => {
                        opener.serve_gem(&self.shared, position, &user, call)
                    }
                    opener => {
                        let node = &self.shared.node;
                        return drm::serve(node, position, opener.as_deref(), &user, call);
                    }
                }
            }
            (Ok(_), _) if too_new || NUMBER.get(request) == SMI_EVENTS => {
                call.answer(Err(Errno::EINVAL))
            }
            (Ok(process), _) if is::<DbgTrap>(request) => {
                if let Some(pending) = Pending::read(call, &process.user) {
                    self.debug(pending);
                }
            }
            (Ok(process), _) if is::<RuntimeEnable>(request) => {
                if let Some(pending) = Pending::read(call, &process.user) {
                    self.runtime_enable(pending);
                }
            }
            (Ok(process), _) => return process.serve(&mut self.shared, request, call),
        }
        Ok(())
    }
}

impl Process {
    fn serve(&mut self, shared: &mut Shared, request: u32, call: Call) -> anyhow::Result<()> {
        let (user, node) = (&self.user.clone(), &shared.node);
        let position = |id| node.position(id).ok_or(Errno::EINVAL);
        let argument = call.request.operands[1];
        macro_rules! route {
            ($(now $quick:ty: |$argument:pat_param| $work:expr,)* $(later $slow:ty: |$pending:ident| $start:expr,)*) => {
                $(if is::<$quick>(request) {
                    answer(call, user, |$argument: &mut $quick| $work);
                } else)* $(if is::<$slow>(request) {
                    if let Some($pending) = Pending::<$slow>::read(call, user) {
                        $start;
                    }
                } else)* {
                    bail!("process {} made the unknown KFD request {request:#010x}", self.pid);
                }
            };
        }
        route! {
            now GetVersion: |version| {
                (version.major_version, version.minor_version) = (node.driver.major, node.driver.minor);
                Ok(())
            },
            now GetClockCounters: |clocks| {
                clocks.gpu_clock_counter = gpu::clock();
                clocks.cpu_clock_counter = gpu::nanoseconds(ClockId::CLOCK_MONOTONIC_RAW);
                clocks.system_clock_counter = gpu::nanoseconds(ClockId::CLOCK_BOOTTIME);
                clocks.system_clock_freq = 1_000_000_000;
                Ok(())
            },
            now GetProcessApertures: |list| {
                let room = std::mem::replace(&mut list.num_of_nodes, node.gpus.len() as u32);
                let apertures: Vec<_> = node.gpus.iter().take(room as usize).map(|gpu| gpu.apertures()).collect();
                if room != 0 {
                    list.num_of_nodes = apertures.len() as u32;
                }
                user.write(list.apertures_ptr, bytemuck::cast_slice(&apertures))
            },
            now AcquireVm: |vm| position(vm.gpu_id).map(drop),
            now SetMemoryPolicy: |policy| position(policy.gpu_id).map(drop),
            now SetScratchBackingVa: |scratch| position(scratch.gpu_id).map(drop),
            now GetTileConfig: |tiles| {
                (tiles.num_tile_configs, tiles.num_macro_tile_configs) = (0, 0);
                position(tiles.gpu_id).map(drop)
            },
            now SetXnackMode: |mode| self.set_xnack(node, mode),
            now Svm: |svm| self.svm(node, svm, argument + size_of::<Svm>() as u64),
            now SetTrapHandler: |trap| position(trap.gpu_id).map(|at| {
                let handler = &mut self.devices[at].vm.handler;
                (handler.entry, handler.tma) = (trap.tba_addr, trap.tma_addr);
            }),
            now AvailableMemory: |free| position(free.gpu_id).map(|at| {
                free.available = self.memory.free_vram(&node.gpus[at]);
            }),
            now FreeMemory: |free| self.free(free.handle),
            now MapMemory: |map| self.map(node, map),
            now UnmapMemory: |unmap| self.unmap(node, unmap),
            now GetDmaBufInfo: |info| self.describe_dma_buf(&shared.exports, info),
            now ImportDmaBuf: |import| self.import_dma_buf(shared, import),
            now ExportIpcHandle: |export| self.export_by_name(&mut shared.exports, export),
            now ImportIpcHandle: |import| self.import_by_name(shared, import),
            now CreateEvent: |event| self.events.create(event, &self.memory),
            now DestroyEvent: |event| self.events.destroy(event.event_id),
            now SetEvent: |event| self.events.set(event.event_id),
            now ResetEvent: |event| self.events.reset(event.event_id),
            now UpdateQueue: |update| self.update_queue(update),
            now SetCuMask: |mask| self.set_cu_mask(mask),
            now AllocQueueGws: |gws| self.allocate_gws(gws),
            later AllocMemory: |pending| self.memory.allocate(node, pending),
            later ExportDmaBuf: |pending| self.export_dma_buf(&mut shared.exports, pending),
            later CreateQueue: |pending| self.create_queue(node, pending),
            later WaitEvents: |pending| self.events.wait(pending),
            later DestroyQueue: |pending| self.destroy_queue(pending),
        }
        Ok(())
    }
}
