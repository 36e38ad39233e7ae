//! Telling a wave that waits from one that works.

use wavestub_isa::Wave;

use crate::{Place, Space, Touch};

/// A loop that reads at more instructions than this is doing work.
const MOST_POLLS: usize = 32;
/// An instruction that has read the same address so often is taken to poll it.
const LEAST_REPEATS: u32 = 8;

/// An instruction that reads one address again and again.
#[derive(Clone, Copy)]
pub struct Poll {
    pub place: Place,
    pub touch: Touch,
    pub site: u64,
    /// Whether it can see another's write: it goes past the cache, or reads LDS.
    pub is_coherent: bool,
    pub is_swap: bool,
    pub is_runtimes: bool,
    pub repeats: u32,
}

/// How the plain accesses of a polled word are known.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Flag {
    /// By their instruction.
    Site(u64),
    /// By their address in global memory.
    Global(u64),
}

impl Poll {
    pub fn flags(&self) -> impl Iterator<Item = Flag> {
        let word = (self.touch.space == Space::Global).then_some(Flag::Global(self.touch.address));
        word.into_iter().chain([Flag::Site(self.site)])
    }
}

/// Watches one turn of a wave that did not come to a barrier in its last.
pub struct Probe {
    /// The wave at the turn's start.
    start: Wave,
    pub polls: Vec<Poll>,
    /// Whether it has read anything that it did not read before.
    pub is_working: bool,
    /// Whether the wave is to be stopped when its registers are as they were.
    pub is_armed: bool,
}

impl Probe {
    pub fn new(wave: &Wave) -> Self {
        Self {
            start: wave.clone(),
            polls: Vec::new(),
            is_working: false,
            is_armed: true,
        }
    }

    #[inline]
    pub fn has_looped(&self, wave: &Wave) -> bool {
        let start = &self.start;
        let rest = |it: &Wave| (it.exec(), it.vcc(), it.m0(), it.status(), it.state_priv());
        self.is_armed
            && wave.pc == start.pc
            && wave.executed > start.executed
            && wave.sgprs() == start.sgprs()
            && rest(wave) == rest(start)
            && (&wave.vgprs, &wave.accs) == (&start.vgprs, &start.accs)
    }

    pub fn note(&mut self, poll: Poll) {
        let has_room = self.polls.len() < MOST_POLLS;
        match self.polls.iter_mut().find(|it| it.site == poll.site) {
            Some(known) if known.touch == poll.touch => known.repeats += 1,
            None if has_room => self.polls.push(poll),
            _ => self.is_working = true,
        }
    }

    /// Whether it has done nothing but poll, though perhaps counting its tries.
    pub fn is_idle(&self) -> bool {
        let is_sure = |it: &Poll| it.is_coherent && it.repeats >= LEAST_REPEATS;
        !self.is_working && self.polls.iter().any(is_sure)
    }
}
