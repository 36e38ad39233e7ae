//! The carrier's memory: the process's own, the windows, and what the daemon serves by itself.

use std::ops::Range;

use super::stops::Scrutiny;
use super::{Client, Result, View, ViewError, announce, carrier, refused};
use crate::debuggee::{Error, Process, ThreadId};
use crate::gpu;
use crate::host::{HostError, Pid};

/// Wide enough for every window.
const WINDOWS: Range<u64> = 1 << 62..1 << 63;

/// A stretch of addresses, as lldb wants it described.
pub struct Region {
    pub range: Range<u64>,
    /// Some of `rwx`, or `None` where nothing is mapped.
    pub permissions: Option<String>,
    pub name: String,
}

/// Neither client shows the text of a failed access, so a cause that the user can mend is told apart.
fn explain(process: &mut Process, error: &ViewError) {
    if let ViewError::Debuggee(Error::Gpu(gpu::Error::Hidden { why, .. })) = error {
        process.warn(format!("some memory could not be accessed: {why}"));
    }
}

impl View<'_> {
    /// What an address means to a thread's focus lane.
    pub(super) fn resolve(&mut self, id: ThreadId, address: u64) -> Result<u64> {
        let (process, shown) = self.parts(id.pid)?;
        Ok(shown
            .access
            .resolve(process, id.thread, process.lane_of(id.thread), address))
    }

    /// Reads as much as can be read from `address`; nothing at all is an error.
    pub fn read_memory(&mut self, id: ThreadId, address: u64, bytes: &mut [u8]) -> Result<usize> {
        if self.is_for_displaced_step(id, address) {
            return Err(HostError::Memory(address).into());
        }
        let (address, client) = (self.resolve(id, address)?, self.client);
        if carrier::is_variable(address) {
            self.stops
                .scrutiny
                .advance(Scrutiny::Reported, Scrutiny::HasReadVariables);
        }
        let (process, shown) = self.parts(id.pid)?;
        let length = if announce::SERVED.contains(&address) {
            shown.announcer.read(address, bytes)
        } else {
            let length = shown.access.read(process, address, bytes);
            let wave = id.thread.wave().and_then(|it| process.wave(it).ok());
            if length.is_err()
                && carrier::is_variable(address)
                && wave.is_some_and(|it| it.dispatch().is_none())
            {
                process.warn("`threadIdx`, its kin and lost arguments are not known in this wave: the driver did not record its dispatch".into());
            }
            length.inspect_err(|error| explain(process, error))?
        };
        if length == 0 && !bytes.is_empty() {
            return Err(HostError::Memory(address).into());
        }
        // lldb's cache would keep one lane's pointer for the next.
        if let (Client::Gdb, Some(wave), Ok(pointer)) =
            (client, id.thread.wave(), (&mut bytes[..length]).try_into())
        {
            shown.access.show_global(process, wave, address, pointer);
        }
        Ok(length)
    }

    pub fn write_memory(&mut self, id: ThreadId, address: u64, bytes: &[u8]) -> Result<()> {
        let address = self.resolve(id, address)?;
        let (process, shown) = self.parts(id.pid)?;
        if bytes.is_empty() || shown.access.push(address, bytes) {
            return Ok(());
        }
        if let Some(dump) = process.dump() {
            return Ok(dump.scratch.write(address, bytes).ok_or(Error::Dumped)?);
        }
        // lldb keeps its results in memory of its own.
        let own = shown
            .allocations
            .iter()
            .any(|(start, size)| address.wrapping_sub(*start) < *size);
        let ready = if own { Ok(()) } else { process.prepare_write() };
        ready.inspect_err(|error| process.warn(error.to_string()))?;
        let is_programs = !own && !carrier::is_window(address);
        let pointer = shown
            .access
            .generic_address(process, bytes)
            .filter(|_| is_programs);
        let written = shown
            .access
            .write(process, address, pointer.as_ref().map_or(bytes, |it| it));
        written.inspect_err(|error| explain(process, error))
    }

    /// The region that holds `address`.
    pub fn region(&mut self, pid: Pid, address: u64) -> Result<Region> {
        let (process, shown) = self.parts(pid)?;
        let ours = |range: Range<u64>, permissions: &str, name: &str| Region {
            range,
            permissions: Some(permissions.to_owned()),
            name: name.to_owned(),
        };
        let hook = shown.announcer.hook_range();
        let mut regions = vec![
            ours(hook.clone(), "rx", "[vdso]"),
            ours(hook.end..announce::SERVED.end, "r", ""),
        ];
        if process.gpu().is_ok() {
            regions.push(ours(WINDOWS, "rw", ""));
        }
        // The host maps GPU code as data, and lldb distrusts a pc in memory that is not executable.
        regions.extend(
            process
                .catalog()
                .find(address)
                .map(|loaded| ours(loaded.range(), "rwx", "")),
        );
        regions.extend(process.host().mappings()?.into_iter().map(|mapping| {
            let permissions = mapping
                .permissions
                .chars()
                .filter(|letter| "rwx".contains(*letter))
                .collect();
            Region {
                name: mapping.name().into(),
                range: mapping.range,
                permissions: Some(permissions),
            }
        }));
        let next = regions
            .iter()
            .map(|region| region.range.start)
            .filter(|start| *start > address)
            .min();
        let gap = Region {
            range: address..next.unwrap_or(u64::MAX),
            permissions: None,
            name: String::new(),
        };
        Ok(regions
            .into_iter()
            .find(|region| region.range.contains(&address))
            .unwrap_or(gap))
    }

    /// Maps memory in the process for lldb's expressions.
    pub fn allocate(&mut self, pid: Pid, size: u64, permissions: &str) -> Result<u64> {
        let bit = |letter| match letter {
            'r' => Ok(libc::PROT_READ),
            'w' => Ok(libc::PROT_WRITE),
            'x' => Ok(libc::PROT_EXEC),
            _ => Err(refused(format!(
                "{letter:?} is not one of the permissions r, w and x"
            ))),
        };
        let protection = permissions
            .chars()
            .try_fold(0, |bits, letter| bit(letter).map(|bit| bits | bit))?;
        let (process, shown) = self.parts(pid)?;
        let address = match process.dump() {
            Some(dump) => dump.scratch.map(size)?,
            None => process.tracee()?.map(size, protection)?,
        };
        shown.allocations.insert(address, size);
        Ok(address)
    }

    pub fn deallocate(&mut self, pid: Pid, address: u64) -> Result<()> {
        let (process, shown) = self.parts(pid)?;
        let size = shown.allocations.remove(&address);
        let size = size.ok_or_else(|| refused(format!("nothing was allocated at {address:#x}")))?;
        match process.dump() {
            Some(dump) => dump.scratch.unmap(address),
            None => process.tracee()?.unmap(address, size)?,
        }
        Ok(())
    }
}
