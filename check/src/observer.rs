//! Shows each of a wave's instructions to the checkers.

use foldhash::HashSet;
use wavestub_arch::instruction::ASSERT_TRAP;
use wavestub_arch::wait::Counter;
use wavestub_isa::Wave;
use wavestub_isa::footprint::{self, Decoded, Footprint, Reach, Role};

use crate::barriers::{Arrival, Calls};
use crate::extents::Extents;
use crate::finding::Findings;
use crate::launch::Pass;
use crate::memory::Cache;
use crate::polls::{Flag, Probe};
use crate::races::Order;
use crate::shadow::Shadow;
use crate::taint::{Floats, Mark, Origins, Taint};
use crate::waits::Waits;
use crate::{Finding, Kind, Place, Tools};

/// What the checkers know of one wave.
#[derive(Default)]
pub struct WaveState {
    pub taint: Taint,
    pub waits: Waits,
    pub calls: Calls,
    pub arrival: Arrival,
}

/// What they know of its workgroup.
pub struct GroupState {
    pub order: Order,
    pub lds: Shadow,
    /// For each word of LDS; empty until a bad value is stored there.
    pub lds_marks: Vec<Mark>,
    pub origins: Origins,
    pub extents: Extents,
    /// The bytes of LDS that other waves' loads have yet to fill, with those loads.
    pub lds_loads: Vec<(std::ops::Range<u64>, Place)>,
}

/// What a thread keeps from one workgroup to the next.
#[derive(Default)]
pub struct Notes {
    pub found: Findings,
    /// What has been seen to be polled.
    pub polls: HashSet<Flag>,
    pub cache: Cache,
    pub reach: Reach,
    /// The bad words that the present instruction loads: which of its words, the lane, the mark.
    pub loaded: Vec<(usize, usize, Mark)>,
}

pub struct Observer<'a> {
    pub pass: &'a Pass<'a>,
    pub notes: &'a mut Notes,
    pub group: &'a mut GroupState,
    pub own: &'a mut WaveState,
    /// The present instruction.
    pub place: Place,
    pub probe: Option<Box<Probe>>,
    /// Whether the wave has been stopped because it cannot go on.
    pub has_failed: bool,
    /// Whether the present instruction is to be looked at again once it has run.
    pub wants_after: bool,
    pub floats: [Option<Floats>; 2],
}

impl footprint::Observer for Observer<'_> {
    #[inline(always)]
    fn before(&mut self, wave: &Wave, instruction: Decoded<'_>, lds: &[u8]) -> bool {
        if self.probe.as_ref().is_some_and(|it| it.has_looped(wave)) {
            return true;
        }
        (self.place.pc, self.place.executed) = (wave.pc, wave.executed);
        let footprint = instruction.footprint();
        if let Some((register, lanes, load)) = self.own.waits.hazard(footprint, wave.active())
            && !wave.is_indexing()
        {
            self.notes.found.add(Finding {
                register: Some(register),
                ..Finding::new(Kind::MissingWait, self.place.in_first(lanes), None).with(load.place)
            });
        }
        if !self.own.taint.is_clean() {
            self.follow(wave, instruction, footprint);
        }
        match &footprint.role {
            Role::Vector(_) if self.pass.task.tools.contains(Tools::NANCHECK) => {
                self.note_floats(wave, instruction)
            }
            Role::Memory(flow) => {
                self.access(wave, instruction, flow, lds);
                return self.has_failed;
            }
            Role::Wait(left) => self.own.waits.wait(left),
            Role::Cache => [Counter::Load, Counter::Store]
                .into_iter()
                .for_each(|it| self.own.waits.issue(it)),
            Role::Ask => {
                // A loop that reads a clock may end, though its state repeats.
                self.probe.iter_mut().for_each(|it| it.is_armed = false);
                self.expect(Counter::Scalar, footprint, wave)
            }
            Role::Exchange { is_late: true, .. } => self.expect(Counter::Lds, footprint, wave),
            Role::Call | Role::Jump => self.wants_after = true,
            Role::Trap(id) => {
                self.has_failed = *id == ASSERT_TRAP;
                return self.has_failed;
            }
            _ => {}
        }
        false
    }

    #[inline(always)]
    fn after(&mut self, wave: &Wave, instruction: Decoded<'_>) {
        if self.wants_after {
            self.wants_after = false;
            self.look_again(wave, instruction);
        }
    }
}

impl Observer<'_> {
    fn expect(&mut self, counter: Counter, footprint: &Footprint, wave: &Wave) {
        self.own.waits.issue(counter);
        (self.own.waits).expect(counter, &footprint.writes, 0..0, wave.active(), self.place);
    }

    /// Moves marks as the instruction will move values. A memory instruction sees to its own.
    #[inline(never)]
    fn follow(&mut self, wave: &Wave, instruction: Decoded, footprint: &Footprint) {
        let taint = &mut self.own.taint;
        let is_vector = matches!(footprint.role, Role::Vector(_));
        if matches!(footprint.role, Role::Indexed) || (is_vector && wave.is_indexing()) {
            return taint.forget_registers();
        } else if !taint.has_any(&footprint.reads) && !taint.has_any(&footprint.writes) {
            return;
        }
        let decided = match &footprint.role {
            Role::Scalar(flow) => taint.scalar(wave, instruction, flow),
            Role::Vector(flows) => taint.vector(wave, instruction, flows),
            Role::Exchange { computes, .. } => return taint.exchange(wave, instruction, *computes),
            Role::Branch => {
                let mark = taint.of_test(wave, &footprint.reads);
                return self.blame(mark, self.place);
            }
            Role::Memory(_) => None,
            _ => return taint.clear(&footprint.writes, wave.active()),
        };
        if let Some((lane, mark)) = decided {
            self.blame(mark, self.place.in_lane(lane));
        }
    }

    pub fn blame(&mut self, mark: Mark, user: Place) {
        self.group.origins.blame(mark, user, &mut self.notes.found);
    }

    #[inline(never)]
    fn note_floats(&mut self, wave: &Wave, instruction: Decoded) {
        if let (Role::Vector(flows), false) = (&instruction.footprint().role, wave.is_indexing()) {
            self.floats = [0, 1].map(|it| Floats::before(wave, instruction, it, flows.get(it)?));
            self.wants_after = self.floats.iter().any(Option::is_some);
        }
    }

    #[inline(never)]
    fn look_again(&mut self, wave: &Wave, instruction: Decoded) {
        match &instruction.footprint().role {
            role @ (Role::Call | Role::Jump) => {
                match role {
                    Role::Call => self.own.calls.enter(self.place.pc.wrapping_add(4)),
                    _ => self.own.calls.jump_to(wave.pc),
                }
                self.place.callers = self.own.calls.callers();
            }
            Role::Memory(_) => self.acquire_again(),
            Role::Vector(flows) => {
                for (index, (flow, floats)) in flows.iter().zip(self.floats).enumerate() {
                    let (Some(floats), Some(to), Some(operation)) =
                        (floats, flow.result, instruction.operation(index))
                    else {
                        continue;
                    };
                    let (place, origins) = (self.place, &mut self.group.origins);
                    let origin = |lane| {
                        let place = if to.0.is_vector() {
                            place.in_lane(lane)
                        } else {
                            place
                        };
                        origins.add(Kind::NotFinite, place, None, false)
                    };
                    self.own.taint.settle_floats(
                        to,
                        floats,
                        operation.abnormal_result(wave),
                        origin,
                    );
                }
            }
            _ => {}
        }
    }
}
