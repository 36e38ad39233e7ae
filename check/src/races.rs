//! Which accesses come before which, and which pairs conflict.
//!
//! Order comes from a wave's own program, from barriers, and from a *release* by one wave with an
//! *acquire* by another. Machine code no longer says what was an atomic store or a fence, so those
//! two are judged generously: any atomic releases the wave's earlier accesses, as far as its stores
//! have been waited for, and a wave that has acquired once comes after all that is released.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use bytemuck::Zeroable;
use wavestub_isa::Access;

/// A workgroup has at most so many waves.
pub const MOST_WAVES: usize = 32;

/// What an access counts as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
#[repr(u8)]
pub enum Manner {
    Plain = 0,
    /// A plain write of the value that another had written, with no order between them.
    Echo,
    /// An atomic that adds.
    Sum,
    /// An atomic such as a maximum, which programs peek at with a plain read.
    Fold,
    /// An atomic that swaps, as a lock does.
    Swap,
    /// A volatile or atomic load or store.
    Signal,
}

impl Manner {
    /// Whether a write of this manner conflicts with a plain write, or else with a plain read.
    pub fn troubles(self, is_write: bool) -> bool {
        match self {
            Self::Plain | Self::Echo | Self::Sum => true,
            Self::Fold => is_write,
            Self::Swap | Self::Signal => false,
        }
    }

    pub fn is_plain(self) -> bool {
        matches!(self, Self::Plain | Self::Echo)
    }

    /// What a write of this manner is called.
    pub fn access(self) -> Access {
        match self {
            Self::Plain | Self::Echo | Self::Signal => Access::Write,
            Self::Sum | Self::Fold | Self::Swap => Access::Atomic,
        }
    }
}

/// The last write to a word, or a read of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Zeroable)]
#[repr(C, align(16))]
pub struct Record {
    /// The workgroup's number among those that are run, times [`MOST_WAVES`], plus the wave's.
    pub actor: u32,
    /// One more than the wave's count of instructions; 0 if there has been no access.
    pub stamp: u32,
    /// The instruction, from the kernel's entry.
    pub offset: i32,
    /// [`Self::NO_LANE`] for a scalar access.
    pub lane: u8,
    /// A bit for each byte.
    pub bytes: u8,
    pub manner: Manner,
}

impl Record {
    pub const NO_LANE: u8 = u8::MAX;

    pub fn workgroup(&self) -> u32 {
        self.actor / MOST_WAVES as u32
    }

    pub fn wave(&self) -> usize {
        self.actor as usize % MOST_WAVES
    }
}

/// For each wave of a launch, the stamp up to which it has released its accesses to all others.
pub struct Releases {
    waves: usize,
    stamps: Vec<AtomicU32>,
}

impl Releases {
    /// For workgroups of so many waves.
    pub fn new(waves: usize) -> Self {
        let stamps = Vec::new();
        Self { waves, stamps }
    }

    pub fn make_room(&mut self, workgroups: usize) {
        (self.stamps).resize_with(workgroups * self.waves, AtomicU32::default);
    }

    fn of(&self, workgroup: u32) -> &[AtomicU32] {
        &self.stamps[workgroup as usize * self.waves..][..self.waves]
    }
}

/// What one workgroup knows of the order of accesses.
pub struct Order {
    workgroup: u32,
    /// For each wave: its stamp at the last barrier, and that of its last release.
    barrier: [u32; MOST_WAVES],
    released: [u32; MOST_WAVES],
    /// The waves that have acquired since the last barrier.
    acquirers: u32,
    /// Whether any has acquired from another workgroup.
    has_acquired: bool,
}

impl Order {
    pub fn new(workgroup: u32) -> Self {
        Self {
            workgroup,
            barrier: [0; MOST_WAVES],
            released: [0; MOST_WAVES],
            acquirers: 0,
            has_acquired: false,
        }
    }

    pub fn actor(&self, wave: usize) -> u32 {
        self.workgroup * MOST_WAVES as u32 + wave as u32
    }

    /// Takes each wave's stamp.
    pub fn pass_barrier(&mut self, stamps: impl Iterator<Item = u32>) {
        (self.barrier.iter_mut().zip(stamps)).for_each(|(own, stamp)| *own = stamp);
        self.acquirers = 0;
    }

    /// Whether there is no access, or it is the actor's own, or a barrier has come since.
    #[inline(always)]
    pub fn is_settled(&self, record: &Record, actor: u32) -> bool {
        (record.stamp == 0)
            | (record.actor == actor)
            | (record.workgroup() == self.workgroup) & (record.stamp <= self.barrier[record.wave()])
    }

    /// Whether an access that is not settled still comes before what a wave does now.
    pub fn is_acquired(&self, releases: &Releases, record: &Record, wave: usize) -> bool {
        let is_within = |stamp: u32| !record.manner.is_plain() || record.stamp <= stamp;
        if record.workgroup() == self.workgroup {
            self.acquirers >> wave & 1 != 0 && is_within(self.released[record.wave()])
        } else {
            self.has_acquired
                && is_within(releases.of(record.workgroup())[record.wave()].load(SeqCst))
        }
    }

    /// A wave releases to its workgroup, and if it has `flushed` up to a stamp, to all others.
    pub fn release(&mut self, releases: &Releases, wave: usize, stamp: u32, flushed: Option<u32>) {
        self.released[wave] = stamp;
        let Some(flushed) = flushed else { return };
        for (index, released) in releases.of(self.workgroup).iter().enumerate() {
            let stamp = if index == wave {
                flushed
            } else {
                self.barrier[index]
            };
            if released.load(SeqCst) < stamp {
                released.fetch_max(stamp, SeqCst);
            }
        }
    }

    /// A wave acquires from a word's last write. A plain one thereby proves to have been a release.
    pub fn acquire(&mut self, releases: &Releases, write: &Record, wave: usize) {
        if write.stamp == 0 || write.actor == self.actor(wave) {
            return;
        }
        self.acquirers |= 1 << wave;
        let is_foreign = write.workgroup() != self.workgroup;
        self.has_acquired |= is_foreign;
        if !write.manner.is_plain() {
            return;
        } else if !is_foreign {
            let released = &mut self.released[write.wave()];
            *released = write.stamp.max(*released);
            return;
        }
        // Where its workgroup's other waves were at that time is no longer known.
        for (index, released) in releases.of(write.workgroup()).iter().enumerate() {
            released.fetch_max(
                if index == write.wave() {
                    write.stamp
                } else {
                    u32::MAX
                },
                SeqCst,
            );
        }
    }
}
