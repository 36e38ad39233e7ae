//! A workgroup's waves, and the barriers at which they meet.

use wavestub_arch::save_area::Placement;
use wavestub_isa::hwreg::{state_priv, status};
use wavestub_isa::{TrapHandler, Wave};

use super::cluster::Membership;
use super::runner::Runner;

/// A place for one workgroup on the chip.
#[derive(Clone, Copy, Debug)]
pub struct Seat {
    /// Its XCC.
    pub xcc: u32,
    /// Its shader engine.
    pub engine: u32,
    /// Its number within the engine.
    pub index: u32,
}

/// Why a wave's turn ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Ready,
    AtBarrier,
    AtClusterBarrier,
    /// At the barrier of a cooperative launch, where so many waves meet.
    AtGridBarrier(u32),
    Halted,
    Ended,
}

/// A wave on the chip.
pub struct Resident {
    /// Its registers.
    pub wave: Wave,
    /// Its engine and scratch slot.
    pub placement: Placement,
    state: State,
}

/// The live waves of a workgroup, and their LDS.
pub struct Workgroup {
    /// Where it runs.
    pub seat: Seat,
    /// Its waves that have not ended.
    pub waves: Vec<Resident>,
    /// Its LDS.
    pub lds: Vec<u8>,
    /// The upper end of its records, while they and not `waves` hold its state.
    pub saved_at: Option<u64>,
    /// How many waves have signalled its split barrier since that last completed.
    pub signals: u32,
    /// Its part in its cluster, on a GPU that has clusters.
    pub membership: Membership,
    runnable: bool,
}

impl Workgroup {
    /// A workgroup of new waves.
    pub fn new(seat: Seat, waves: impl Iterator<Item = (Wave, Placement)>, lds: Vec<u8>) -> Self {
        let waves = waves
            .map(|(wave, placement)| Resident {
                wave,
                placement,
                state: State::Ready,
            })
            .collect();
        Self {
            seat,
            waves,
            lds,
            saved_at: None,
            signals: 0,
            membership: Membership::default(),
            runnable: true,
        }
    }

    /// Whether a turn could change anything.
    pub fn is_runnable(&self) -> bool {
        self.runnable && self.saved_at.is_none()
    }

    /// Whether every wave has ended.
    pub fn has_ended(&self) -> bool {
        self.waves.is_empty()
    }

    /// Takes up registers that were restored. A wave at a barrier arrives there anew.
    pub fn restart(&mut self) {
        self.waves
            .iter_mut()
            .for_each(|resident| resident.state = State::Ready);
        (self.saved_at, self.runnable) = (None, true);
    }

    /// Gives each wave a turn of about `budget` instructions. None is left in the trap handler.
    pub fn run(&mut self, runner: &mut Runner, budget: u32) {
        let mut left = budget;
        loop {
            let mut longest = 0;
            runner.report.barrier_signals = self.signals;
            for resident in self
                .waves
                .iter_mut()
                .filter(|resident| resident.state == State::Ready)
            {
                let before = resident.wave.executed;
                resident.state = runner.turn(&mut resident.wave, &mut self.lds, left);
                let executed = resident.wave.executed - before;
                runner.report.executed += executed;
                longest = longest.max(executed as u32);
            }
            self.waves.retain(|resident| resident.state != State::Ended);
            self.signals = std::mem::take(&mut runner.report.barrier_signals);
            self.membership.new_signals += std::mem::take(&mut runner.report.cluster_signals);
            let passed = match runner.gpu.family.has_split_barriers() {
                true => self.pass_split_barrier(&runner.handler),
                false => self.pass_barrier(&runner.handler),
            };
            if !passed {
                break;
            }
            left = left.saturating_sub(longest + 1);
        }
        self.runnable = self
            .waves
            .iter()
            .any(|resident| resident.state == State::Ready);
    }

    /// Lets the waves go on if all are at the barrier, and says whether any did.
    fn pass_barrier(&mut self, handler: &TrapHandler) -> bool {
        if (self.waves.iter()).any(|resident| resident.state != State::AtBarrier) {
            return false;
        }
        for resident in &mut self.waves {
            resident.wave.pass_barrier(handler);
            resident.state = State::Ready;
        }
        !self.has_ended()
    }

    /// The last signal completes a split barrier for every wave, even a halted one. Each passes
    /// when it next waits. Says whether any did.
    fn pass_split_barrier(&mut self, handler: &TrapHandler) -> bool {
        let completes = self.signals as usize >= self.waves.len();
        if completes {
            self.signals = 0;
        }
        let mut passed = false;
        for Resident { wave, state, .. } in &mut self.waves {
            if completes {
                wave.set_state_priv(wave.state_priv() | state_priv::BARRIER_COMPLETE);
            }
            if *state == State::AtBarrier && wave.state_priv() & state_priv::BARRIER_COMPLETE != 0 {
                wave.set_state_priv(wave.state_priv() & !state_priv::BARRIER_COMPLETE);
                wave.pass_barrier(handler);
                (*state, passed) = (State::Ready, true);
            }
        }
        passed
    }

    /// Lets the waves go on that wait at the cluster's barrier, if that `completes` now or has before.
    pub fn pass_cluster_barrier(&mut self, completes: bool, handler: &TrapHandler) {
        const FLAG: u32 = state_priv::CLUSTER_BARRIER_COMPLETE;
        for Resident { wave, state, .. } in &mut self.waves {
            if completes {
                wave.set_state_priv(wave.state_priv() | FLAG);
            }
            if *state == State::AtClusterBarrier && wave.state_priv() & FLAG != 0 {
                wave.set_state_priv(wave.state_priv() & !FLAG);
                wave.pass_barrier(handler);
                (*state, self.runnable) = (State::Ready, true);
            }
        }
    }

    /// Ends the waves that have released their vector registers, as the driver's save handler does.
    pub fn end_released_waves(&mut self) {
        (self.waves).retain(|resident| resident.wave.status() & status::NO_VGPRS == 0);
    }
}

/// Lets the waves at the barrier of a cooperative launch go on, if all have come.
pub fn pass_grid_barrier(groups: &mut [Workgroup], handler: &TrapHandler) {
    let wanted = |resident: &Resident| match resident.state {
        State::AtGridBarrier(waves) => Some(waves as usize),
        _ => None,
    };
    let on_chip = groups.iter().filter(|group| group.saved_at.is_none());
    let waiting: Vec<_> = on_chip
        .flat_map(|group| &group.waves)
        .filter_map(wanted)
        .collect();
    if waiting.first().is_none_or(|all| waiting.len() < *all) {
        return;
    }
    for group in groups.iter_mut().filter(|group| group.saved_at.is_none()) {
        for resident in group.waves.iter_mut().filter(|it| wanted(it).is_some()) {
            resident.wave.pass_grid_barrier(handler);
            (resident.state, group.runnable) = (State::Ready, true);
        }
    }
}
