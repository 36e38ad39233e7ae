//! The GPU notes of a core file: AMD's, and our additions. `docs/core-files.md` has the layouts.

use bytemuck::{Pod, Zeroable};
use wavestub_arch::access::Kind;
use wavestub_kfd::{DeviceEntry, GetVersion, MemoryException, QueueEntry, RuntimeInfo};

use super::Note;
use crate::gpu::stop::Obstacle;
use crate::gpu::{BadAccess, Lane, Stop, StopReason, Wave};

pub const AMD_OWNER: &str = "AMDGPU";
/// `NT_AMDGPU_CORE_STATE`.
pub const AMD_STATE: u32 = 33;
const AMD_VERSION: u64 = 1;
pub const OWNER: &str = "WAVESTUB";
/// Our note on the waves. Both of our types spell letters, as `NT_FILE` does, because some tools
/// take a low type for a thread's registers whoever owns it.
pub const SESSION: u32 = u32::from_be_bytes(*b"WSES");
/// Our note for each code object.
pub const CODE_OBJECT: u32 = u32::from_be_bytes(*b"WCOD");
/// The version of both.
const VERSION: u32 = 1;

/// Takes `count` entries that lie `stride` bytes apart. An entry may be longer or shorter than `T`.
fn take<T: Pod>(bytes: &mut &[u8], count: usize, stride: usize) -> Result<Vec<T>, String> {
    let cut = || "it is cut short".to_owned();
    // Tiny entries would let a small note claim a great deal of memory.
    if count > 0 && stride < size_of::<T>() / 2 {
        return Err(format!("its entries have only {stride} bytes"));
    }
    let table = bytes
        .split_off(..count.checked_mul(stride).ok_or_else(cut)?)
        .ok_or_else(cut)?;
    let entries = table.chunks(stride.max(1)).map(|entry| {
        let (mut value, length) = (T::zeroed(), stride.min(size_of::<T>()));
        bytemuck::bytes_of_mut(&mut value)[..length].copy_from_slice(&entry[..length]);
        value
    });
    Ok(entries.collect())
}

fn take_one<T: Pod>(bytes: &mut &[u8], size: usize) -> Result<T, String> {
    Ok(take(bytes, 1, size)?.pop().unwrap_or(T::zeroed()))
}

fn check_version(found: u64, known: u64) -> Result<(), String> {
    if found == known {
        Ok(())
    } else {
        Err(format!("it has version {found}, and only {known} is known"))
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct AmdHeader {
    version: u64,
    driver: GetVersion,
    runtime_size: u64,
    devices: u32,
    device_size: u32,
    queues: u32,
    queue_size: u32,
}

/// What the driver knew, as AMD's tools record it.
#[derive(Debug, PartialEq, Eq)]
pub struct AmdState {
    pub driver: GetVersion,
    pub runtime: RuntimeInfo,
    pub devices: Vec<DeviceEntry>,
    pub queues: Vec<QueueEntry>,
}

impl AmdState {
    pub fn encode(&self) -> Note {
        let header = AmdHeader {
            version: AMD_VERSION,
            driver: self.driver,
            runtime_size: size_of::<RuntimeInfo>() as u64,
            devices: self.devices.len() as u32,
            device_size: size_of::<DeviceEntry>() as u32,
            queues: self.queues.len() as u32,
            queue_size: size_of::<QueueEntry>() as u32,
        };
        let parts: [&[u8]; 4] = [
            bytemuck::bytes_of(&header),
            bytemuck::bytes_of(&self.runtime),
            bytemuck::cast_slice(&self.devices),
            bytemuck::cast_slice(&self.queues),
        ];
        Note {
            name: AMD_OWNER.into(),
            kind: AMD_STATE,
            data: parts.concat(),
        }
    }

    pub fn decode(mut bytes: &[u8]) -> Result<Self, String> {
        let header: AmdHeader = take_one(&mut bytes, size_of::<AmdHeader>())?;
        check_version(header.version, AMD_VERSION)?;
        Ok(Self {
            driver: header.driver,
            runtime: take_one(&mut bytes, header.runtime_size as usize)?,
            devices: take(
                &mut bytes,
                header.devices as usize,
                header.device_size as usize,
            )?,
            queues: take(
                &mut bytes,
                header.queues as usize,
                header.queue_size as usize,
            )?,
        })
    }
}

/// What the debugger knew of a wave that its save area does not say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct WaveRecord {
    pub id: u64,
    /// The instruction that caused its stop, or 0.
    instruction: u64,
    /// The address and the size of a bad access.
    address: u64,
    size: u32,
    flags: u16,
    lane: u8,
    /// One more than the access's place in [`Self::KINDS`], or 0 if it is not known.
    kind: u8,
}

impl WaveRecord {
    const KNOWS_DISPATCH: u16 = 1;
    const ENDING: u16 = 2;
    const EXACT: u16 = 4;
    const KNOWS_LANE: u16 = 8;
    const OVERWRITTEN: u16 = 16;
    /// The access lies in the page that its device reported.
    const IN_PAGE: u16 = 32;
    const PROBABLE: u16 = 64;
    const LOCAL: u16 = 2048;
    /// The flag of each obstacle.
    const OBSTACLES: [(u16, Obstacle); 4] = [
        (128, Obstacle::Unmapped),
        (256, Obstacle::ReadOnly),
        (512, Obstacle::Reserved),
        (1024, Obstacle::HostMemory),
    ];
    const KINDS: [Kind; 3] = [Kind::Load, Kind::Store, Kind::Atomic];

    pub fn of(wave: &Wave) -> Self {
        let stop = wave.stop();
        let access = stop.and_then(Stop::bad_access).unwrap_or_default();
        let lane = stop.and_then(|stop| stop.lane);
        let flags = [
            (Self::KNOWS_DISPATCH, wave.dispatch().is_some()),
            (Self::ENDING, !wave.is_visible()),
            (Self::EXACT, stop.is_some_and(|stop| stop.exact)),
            (Self::KNOWS_LANE, lane.is_some()),
            (Self::OVERWRITTEN, access.overwritten),
            (Self::IN_PAGE, access.page.is_some()),
            (Self::PROBABLE, access.is_probable),
            (Self::LOCAL, access.is_local),
        ];
        let obstacles = Self::OBSTACLES.map(|(flag, it)| (flag, access.obstacle == Some(it)));
        let (kind, size, address) = access.operands.map_or((0, 0, 0), |(kind, size, address)| {
            let numbered = (1..).zip(Self::KINDS).find(|(_, other)| *other == kind);
            (numbered.map_or(0, |(number, _)| number), size, address)
        });
        Self {
            id: wave.id().0,
            instruction: stop.and_then(|stop| stop.instruction).unwrap_or(0),
            address,
            size,
            flags: flags
                .iter()
                .chain(&obstacles)
                .filter(|(_, on)| *on)
                .map(|(flag, _)| flag)
                .sum(),
            lane: lane.unwrap_or_default().0,
            kind,
        }
    }

    /// Gives a stop that was read from a save area what was worked out while the process lived.
    pub fn restore(&self, mut stop: Stop, wave: &Wave, page: Option<MemoryException>) -> Stop {
        if let StopReason::MemoryViolation(access) | StopReason::AddressError(access) =
            &mut stop.reason
        {
            let kind = (1..)
                .zip(Self::KINDS)
                .find(|(number, _)| *number == self.kind);
            *access = BadAccess {
                page: page.filter(|_| self.has(Self::IN_PAGE)),
                operands: kind.map(|(_, kind)| (kind, self.size, self.address)),
                obstacle: (Self::OBSTACLES.into_iter())
                    .find_map(|(flag, it)| self.has(flag).then_some(it)),
                is_probable: self.has(Self::PROBABLE),
                is_local: self.has(Self::LOCAL),
                overwritten: self.has(Self::OVERWRITTEN),
                ..*access
            };
        }
        let has_lane = self.has(Self::KNOWS_LANE) && u32::from(self.lane) < wave.lanes();
        Stop {
            reason: stop.reason,
            lane: has_lane.then_some(Lane(self.lane)),
            instruction: Some(self.instruction).filter(|address| *address != 0),
            exact: self.has(Self::EXACT),
        }
    }

    fn has(&self, flag: u16) -> bool {
        self.flags & flag != 0
    }

    pub fn knows_dispatch(&self) -> bool {
        self.has(Self::KNOWS_DISPATCH)
    }

    pub fn is_ending(&self) -> bool {
        self.has(Self::ENDING)
    }
}

/// What the debugger knew of the process's waves.
#[derive(Debug, PartialEq, Eq)]
pub struct Session {
    pub abi: u32,
    pub pages: Vec<MemoryException>,
    pub waves: Vec<WaveRecord>,
}

impl Session {
    pub fn encode(&self) -> Note {
        let header = [
            VERSION,
            self.abi,
            self.pages.len() as u32,
            size_of::<MemoryException>() as u32,
            self.waves.len() as u32,
            size_of::<WaveRecord>() as u32,
        ];
        let parts: [&[u8]; 3] = [
            bytemuck::bytes_of(&header),
            bytemuck::cast_slice(&self.pages),
            bytemuck::cast_slice(&self.waves),
        ];
        Note {
            name: OWNER.into(),
            kind: SESSION,
            data: parts.concat(),
        }
    }

    pub fn decode(mut bytes: &[u8]) -> Result<Self, String> {
        check_version(take_one::<u32>(&mut bytes, 4)?.into(), VERSION.into())?;
        let [abi, pages, page_size, waves, wave_size]: [u32; 5] = take_one(&mut bytes, 20)?;
        Ok(Self {
            abi,
            pages: take(&mut bytes, pages as usize, page_size as usize)?,
            waves: take(&mut bytes, waves as usize, wave_size as usize)?,
        })
    }
}

/// A loaded code object, with its whole image.
#[derive(Debug, PartialEq, Eq)]
pub struct CodeRecord {
    pub uri: String,
    pub bias: u64,
    pub image: Vec<u8>,
}

impl CodeRecord {
    pub fn encode(&self) -> Note {
        let header = [VERSION, self.uri.len() as u32];
        let parts: [&[u8]; 4] = [
            bytemuck::bytes_of(&header),
            bytemuck::bytes_of(&self.bias),
            self.uri.as_bytes(),
            &self.image,
        ];
        Note {
            name: OWNER.into(),
            kind: CODE_OBJECT,
            data: parts.concat(),
        }
    }

    pub fn decode(mut bytes: &[u8]) -> Result<Self, String> {
        let [version, uri_size]: [u32; 2] = take_one(&mut bytes, 8)?;
        check_version(version.into(), VERSION.into())?;
        let bias = take_one(&mut bytes, 8)?;
        let uri =
            String::from_utf8_lossy(&take::<u8>(&mut bytes, uri_size as usize, 1)?).into_owned();
        Ok(Self {
            uri,
            bias,
            image: bytes.to_vec(),
        })
    }
}
