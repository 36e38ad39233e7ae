//! What real hardware does to debuggers now and then, drawn from a seed.

use std::time::Duration;

use fastrand::Rng;
use nix::errno::Errno;

/// How many instructions an imprecise exception is late by, with no seed.
const USUAL_LATENESS: u32 = 4;

/// The source of every seeded choice. With no seed, each takes its gentlest value.
#[derive(Debug)]
pub struct Hazards(Option<Rng>);

impl Hazards {
    /// Hazards drawn from `seed`, or none.
    pub fn new(seed: Option<u64>) -> Self {
        Self(seed.map(Rng::with_seed))
    }

    /// Whether there is a seed.
    pub fn are_on(&self) -> bool {
        self.0.is_some()
    }

    /// An independent source, for another thread.
    pub fn fork(&mut self) -> Self {
        Self(self.0.as_mut().map(Rng::fork))
    }

    fn one_in(&mut self, times: u32) -> bool {
        self.0.as_mut().is_some_and(|rng| rng.u32(..times) == 0)
    }

    /// Whether a debug request fails with `EINTR` before it does anything.
    pub fn interrupts_call(&mut self) -> bool {
        self.one_in(16)
    }

    /// Whether a context save stops a stepping wave before its instruction.
    pub fn fakes_step(&mut self) -> bool {
        self.one_in(4)
    }

    /// How many instructions may run between an access and the trap for its fault or watch hit.
    pub fn memory_lateness(&mut self) -> u32 {
        self.lateness(64)
    }

    /// How many instructions may run between an arithmetic exception and its trap.
    pub fn arithmetic_lateness(&mut self) -> u32 {
        self.lateness(16)
    }

    fn lateness(&mut self, most: u32) -> u32 {
        (self.0.as_mut()).map_or(USUAL_LATENESS, |rng| rng.u32(1..=most))
    }

    /// Whether a wave that waits for a failed access traps with its pc on the wait, not after it.
    pub fn traps_before_wait(&mut self) -> bool {
        self.one_in(2)
    }

    /// Fills registers or LDS as an earlier wave might have left them.
    pub fn soil(&mut self, bytes: &mut [u8]) {
        if let Some(rng) = &mut self.0 {
            rng.fill(bytes);
        }
    }

    /// Which results of `v_rcp_f32` and its kin have another last bit than the nearest.
    pub fn last_bits(&self) -> u32 {
        // A GPU gives one source the same result in every wave.
        if self.are_on() { 0x5bd1_e995 } else { 0 }
    }

    /// The XCC that takes a dispatch's first workgroup.
    pub fn first_xcc(&mut self, xccs: u32) -> u32 {
        self.0.as_mut().map_or(0, |rng| rng.u32(..xccs))
    }

    /// How many instructions a wave runs in its turn, if `usual` is the most.
    pub fn turn(&mut self, usual: u32) -> u32 {
        self.0.as_mut().map_or(usual, |rng| rng.u32(1..=usual))
    }

    /// Reorders workgroups, so that their records move.
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        if let Some(rng) = &mut self.0 {
            rng.shuffle(items);
        }
    }

    /// How long a wake-up is held back. Those that come meanwhile merge with it.
    pub fn wake_up_delay(&mut self) -> Option<Duration> {
        let rng = self.0.as_mut()?;
        Some(Duration::from_micros(rng.u64(..500)))
    }

    /// How many ranges of a `process_vm_readv` or `process_vm_writev` are served.
    pub fn batch(&mut self, ranges: u64) -> nix::Result<u64> {
        let Some(rng) = &mut self.0 else {
            return Ok(ranges);
        };
        match rng.u32(..16) {
            0 => Err(Errno::ENOMEM),
            1..4 if ranges > 1 => Ok(rng.u64(1..ranges)),
            _ => Ok(ranges),
        }
    }
}
