//! The handles by which window addresses name waves, and what is remembered of each wave.

use foldhash::HashMap;

use super::Error;
use super::address::Handle;
use crate::gpu::{GpuState, WaveId};
use crate::symbols::Frame;

/// Ended waves are first looked for when there are this many handles.
const FIRST_SWEEP: usize = 1024;

/// A call that a wave was last seen inside.
#[derive(Clone, Copy, Debug)]
struct Call {
    return_address: u64,
    /// An address in the function called.
    callee: u64,
}

#[derive(Debug)]
struct Known {
    id: WaveId,
    /// By the caller's depth.
    calls: Vec<Call>,
}

/// The waves that have been shown to the client.
#[derive(Debug, Default)]
pub struct Waves {
    handles: HashMap<WaveId, Handle>,
    known: HashMap<Handle, Known>,
    /// How many handles have been tried. They are reused as late as possible, so that a stale
    /// address is an error and not another wave's data.
    issued: usize,
    after_last_sweep: usize,
}

impl Waves {
    /// The handle of a wave, which gets one if need be.
    pub fn handle(&mut self, gpu: &GpuState, id: WaveId) -> Result<Handle, Error> {
        if let Some(&handle) = self.handles.get(&id) {
            return Ok(handle);
        }
        let most = Handle::ALL.len();
        if self.known.len() >= (2 * self.after_last_sweep).clamp(FIRST_SWEEP, most) {
            self.handles.retain(|&id, _| gpu.wave(id).is_ok());
            self.known
                .retain(|_, known| self.handles.contains_key(&known.id));
            self.after_last_sweep = self.known.len();
        }
        for _ in Handle::ALL {
            let handle = Handle(Handle::ALL.start + (self.issued % most) as u32);
            self.issued += 1;
            if let std::collections::hash_map::Entry::Vacant(free) = self.known.entry(handle) {
                free.insert(Known {
                    id,
                    calls: Vec::new(),
                });
                self.handles.insert(id, handle);
                return Ok(handle);
            }
        }
        Err(Error::TooManyWaves(most as u32))
    }

    /// The wave with this handle.
    pub fn id(&self, handle: Handle) -> Option<WaveId> {
        self.known.get(&handle).map(|known| known.id)
    }

    /// Notes the calls that a wave is in. Deeper ones that it was in before are kept.
    pub fn note_calls(&mut self, handle: Handle, frames: &[Frame]) {
        let Some(Known { calls, .. }) = self.known.get_mut(&handle) else {
            return;
        };
        let current = frames.windows(2).rev().map(|pair| Call {
            return_address: pair[1].pc,
            callee: pair[0].site(),
        });
        calls.splice(..current.len().min(calls.len()), current);
    }

    /// An address in the function that a wave with these frames has just returned from.
    pub fn returned_from(&self, handle: Handle, frames: &[Frame]) -> Option<u64> {
        let call = self.known.get(&handle)?.calls.get(frames.len() - 1)?;
        (call.return_address == frames[0].pc).then_some(call.callee)
    }
}
