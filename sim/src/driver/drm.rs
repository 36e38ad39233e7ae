//! The render node's requests that libdrm makes to open a device (`drm.h`, `amdgpu_drm.h`).

use std::sync::Arc;

use anyhow::bail;
use bytemuck::{Pod, Zeroable};
use nix::errno::Errno;
use wavestub_arch::Generation;

use super::ioctl::{NUMBER, Pending, answer};
use super::process::Process;
use crate::gpu::{CLOCK_HZ, UserMemory};
use crate::link::Call;
use crate::node::{Feature, Gpu, Node};

const VERSION: u32 = 0x00;
const GET_CLIENT: u32 = 0x05;
const AMDGPU_INFO: u32 = 0x45;
const QUERY_ACCELERATION: u32 = 0x00;
const QUERY_ENGINE: u32 = 0x02;
const QUERY_ENGINE_COUNT: u32 = 0x03;
const QUERY_REGISTERS: u32 = 0x15;
const QUERY_DEVICE: u32 = 0x16;
/// In `ids_flags`: the GPU is part of an APU.
const FUSION: u64 = 1;
const QUERY_LAST_FAULT: u32 = 0x23;
/// VM_L2_PROTECTION_FAULT_STATUS with MAPPING_ERROR set. It is never 0 after a fault.
const FAULT_STATUS: u64 = 1 << 8;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct Version {
    numbers: [u32; 4],
    /// The length and address of the name, the date and the description.
    texts: [[u64; 2]; 3],
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct Client {
    index: u32,
    authenticated: u32,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct Info {
    address: u64,
    size: u32,
    query: u32,
}

/// The start of `drm_amdgpu_info_device`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct DeviceInfo {
    device_id: u32,
    chip_revisions: [u32; 2],
    pci_revision: u32,
    family: u32,
    engines: u32,
    arrays_per_engine: u32,
    counter_khz: u32,
    clocks: [u64; 2],
    compute_units: u32,
    unused: [u32; 21],
    ids_flags: u64,
    address_range: [u64; 2],
    address_alignment: u64,
}

fn device_info(gpu: &Gpu) -> DeviceInfo {
    let apertures = gpu.apertures();
    DeviceInfo {
        device_id: gpu.chip.device_id,
        pci_revision: gpu.chip.revision,
        family: match gpu.family.generation {
            Generation::Gfx9 => 141,
            Generation::Gfx10 => 143,
            Generation::Gfx11 => 145,
            Generation::Gfx12 => 152,
        },
        engines: gpu.chip.engines,
        arrays_per_engine: gpu.arrays_per_engine(),
        counter_khz: (CLOCK_HZ / 1000) as u32,
        compute_units: gpu.chip.compute_units,
        ids_flags: if gpu.package.is_apu { FUSION } else { 0 },
        address_range: [apertures.gpuvm_base, apertures.gpuvm_limit + 1],
        address_alignment: 4096,
        ..DeviceInfo::zeroed()
    }
}

/// Answers an ioctl on the render node at `position`, which `opener` opened. `user` is the
/// caller's memory.
pub fn serve(
    node: &Node,
    position: usize,
    opener: Option<&Process>,
    user: &Arc<UserMemory>,
    call: Call,
) -> anyhow::Result<()> {
    let gpu = &node.gpus[position];
    let request = call.request.operands[0] as u32;
    match NUMBER.get(request) {
        VERSION => answer(call, user, |version: &mut Version| {
            version.numbers = [3, 57, 0, 0];
            for ([length, address], text) in
                version.texts.iter_mut().zip(["amdgpu", "0", "wavesim"])
            {
                user.write(
                    *address,
                    &text.as_bytes()[..text.len().min(*length as usize)],
                )?;
                *length = text.len() as u64;
            }
            Ok(())
        }),
        GET_CLIENT => answer(call, user, |client: &mut Client| {
            client.authenticated = 1;
            Ok(())
        }),
        AMDGPU_INFO => {
            let Some(pending) = Pending::<Info>::read(call, user) else {
                return Ok(());
            };
            let Info {
                address,
                size,
                query,
            } = pending.argument;
            let mut bytes = match query {
                QUERY_ACCELERATION | QUERY_ENGINE_COUNT => vec![1],
                // No engine takes work through the render node, so none has a ring.
                QUERY_ENGINE | QUERY_REGISTERS => Vec::new(),
                QUERY_DEVICE => bytemuck::bytes_of(&device_info(gpu)).to_vec(),
                QUERY_LAST_FAULT if !node.has(Feature::LastFault) => {
                    pending.finish(Err(Errno::EINVAL));
                    return Ok(());
                }
                QUERY_LAST_FAULT => {
                    let page = opener.and_then(|it| it.devices[position].last_fault);
                    let record = page.map_or([0; 2], |page| [page, FAULT_STATUS]);
                    bytemuck::bytes_of(&record).to_vec()
                }
                _ => bail!(
                    "process {} made the unknown AMDGPU_INFO query {query:#x}",
                    pending.call.pid
                ),
            };
            bytes.resize(size.min(4096) as usize, 0);
            pending.finish(user.write(address, &bytes));
        }
        _ => bail!(
            "process {} made the unknown DRM request {request:#010x}",
            call.pid
        ),
    }
    Ok(())
}
