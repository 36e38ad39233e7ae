//! The GPU notes of a core file: AMD's, and our additions. `docs/core-files.md` has the layouts.

use bytemuck::{Pod, Zeroable};
use wavestub_kfd::{DeviceEntry, GetVersion, MemoryException, QueueEntry, RuntimeInfo};

use super::{Note, Wave};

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
    /// The instruction that caused its stop, if that is known exactly, or 0.
    pub instruction: u64,
    flags: u64,
}

impl WaveRecord {
    const KNOWS_DISPATCH: u64 = 1;
    const ENDING: u64 = 2;

    pub fn of(wave: &Wave) -> Self {
        let flag = |on: bool, flag: u64| if on { flag } else { 0 };
        Self {
            id: wave.id.0,
            instruction: wave
                .stop()
                .filter(|stop| stop.exact)
                .and_then(|stop| stop.instruction)
                .unwrap_or(0),
            flags: flag(wave.origin.is_some(), Self::KNOWS_DISPATCH)
                | flag(!wave.is_visible(), Self::ENDING),
        }
    }

    pub fn knows_dispatch(&self) -> bool {
        self.flags & Self::KNOWS_DISPATCH != 0
    }

    pub fn is_ending(&self) -> bool {
        self.flags & Self::ENDING != 0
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
            self.waves.len() as u32,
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
        let [version, abi, pages, waves]: [u32; 4] = take_one(&mut bytes, 16)?;
        check_version(version.into(), VERSION.into())?;
        Ok(Self {
            abi,
            pages: take(&mut bytes, pages as usize, size_of::<MemoryException>())?,
            waves: take(&mut bytes, waves as usize, size_of::<WaveRecord>())?,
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
