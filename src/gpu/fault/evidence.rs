//! Which memory instruction stopped a wave. The hardware does not say, and the wave has mostly
//! moved past it.

use std::collections::BTreeSet;

use wavestub_arch::access::{Access, Operands};
use wavestub_arch::effect::{Arithmetic, EXEC, Operation, Source};
use wavestub_arch::instruction::{Condition, ScalarOperand};
use wavestub_kfd::DebugFlags;

use super::Diagnosis;
use super::look_back::{LookBack, Step, Written};
use crate::gpu::state::{Outcome, Touch, WaveOperands};
use crate::gpu::{GpuState, Wave};

/// The lower half of VCC.
const VCC: ScalarOperand = ScalarOperand(106);
/// The most memory instructions in a row that XNACK tries again together.
const MAX_CLAUSE: usize = 64;

/// A memory instruction that a wave may have run shortly before it stopped.
pub struct Suspect {
    pub address: u64,
    pub access: Access,
    /// Whether the wave surely ran it, with the lanes that [`Self::touches`] gives.
    pub is_certain: bool,
    /// Whether no wait came after it. Otherwise its exception should have come earlier.
    pub is_outstanding: bool,
    /// The lanes that ran it, or all that can have.
    pub lanes: u64,
    record: Record,
}

/// Where the addresses that an instruction used can still be found.
enum Record {
    Registers,
    /// They were read before it was stepped.
    BeforeStep(Vec<Touch>),
    Lost,
}

impl Suspect {
    /// The instruction that a wave has just run, or is about to.
    fn adjacent(wave: &Wave, address: u64, bytes: &[u8]) -> Option<Self> {
        let access = Access::decode(wave.family(), bytes)?;
        Some(Self {
            address,
            record: if access.overwrites_address() {
                Record::Lost
            } else {
                Record::Registers
            },
            access,
            is_certain: true,
            is_outstanding: true,
            lanes: wave.exec(),
        })
    }

    pub fn is_lost(&self) -> bool {
        matches!(self.record, Record::Lost)
    }

    /// What each lane touched, unless the registers that said so have been overwritten.
    pub fn touches(&self, operands: &WaveOperands) -> Option<Vec<Touch>> {
        match &self.record {
            Record::Registers => Some(operands.touches(&self.access, self.lanes).collect()),
            Record::BeforeStep(touches) => Some(touches.clone()),
            Record::Lost => None,
        }
    }
}

/// What an instruction that is about to be stepped will touch, if that cannot be told afterwards.
pub fn touches_if_lost(gpu: &GpuState, wave: &Wave, instruction: &[u8]) -> Option<Vec<Touch>> {
    let access = Access::decode(wave.family(), instruction).filter(Access::overwrites_address)?;
    Some(
        WaveOperands::new(gpu, wave)
            .touches(&access, wave.exec())
            .collect(),
    )
}

impl Diagnosis<'_> {
    /// The address and the bytes of the last instruction of a wave that was stepping, or that the
    /// hardware stopped precisely.
    pub(in crate::gpu) fn last_instruction(
        &self,
        wave: &Wave,
        outcome: &Outcome,
        look_back: &mut LookBack,
    ) -> Option<(u64, Vec<u8>)> {
        match outcome.stepped {
            Some(origin) => Some((origin, self.gpu.fetch(wave, origin).bytes().to_vec())),
            None => look_back.previous(self.gpu, wave),
        }
    }

    /// The memory instructions that can have caused an outcome, nearest first, and whether the
    /// wave stopped right at one of them.
    pub(in crate::gpu) fn suspects(
        &self,
        wave: &Wave,
        outcome: &Outcome,
        look_back: &mut LookBack,
    ) -> (Vec<Suspect>, bool) {
        if outcome.causes.memory_violation
            && wave.state().replays_faults()
            && outcome.stepped.is_none()
        {
            let clause = self.clause_at_pc(wave);
            if !clause.is_empty() {
                return (clause, true);
            }
        }
        let (mut suspects, exact) = self.suspects_behind(wave, outcome, look_back);
        // No public source says whether gfx1250, whose XNACK is always on, goes back as gfx9 does.
        if outcome.causes.memory_violation
            && wave.state().may_have_xnack()
            && outcome.stepped.is_none()
        {
            suspects.extend(self.clause_at_pc(wave));
        }
        (suspects, exact)
    }

    /// Those of [`Self::suspects`] that the wave has moved past.
    fn suspects_behind(
        &self,
        wave: &Wave,
        outcome: &Outcome,
        look_back: &mut LookBack,
    ) -> (Vec<Suspect>, bool) {
        if !self.modes.contains(DebugFlags::PRECISE_MEMORY) && outcome.stepped.is_none() {
            return (self.earlier_accesses(wave, look_back), false);
        }
        let last = self.last_instruction(wave, outcome, look_back);
        let mut suspect =
            last.and_then(|(address, bytes)| Suspect::adjacent(wave, address, &bytes));
        if let (Some(suspect), Some(touches)) = (
            &mut suspect,
            outcome.stepped.and(wave.touches_before_step.clone()),
        ) {
            suspect.record = Record::BeforeStep(touches);
        }
        let exact = suspect.is_some();
        (suspect.into_iter().collect(), exact)
    }

    /// With XNACK on, a page fault takes the wave back to the first of the accesses in a row.
    fn clause_at_pc(&self, wave: &Wave) -> Vec<Suspect> {
        let mut address = wave.state().pc();
        let clause = std::iter::from_fn(|| {
            let next = self.gpu.fetch(wave, address);
            let suspect = Suspect::adjacent(wave, address, next.bytes())?;
            address += next.bytes().len() as u64;
            Some(suspect)
        });
        clause.take(MAX_CLAUSE).collect()
    }

    /// The accesses on the paths to the pc that the wave's registers do not rule out.
    fn earlier_accesses(&self, wave: &Wave, look_back: &mut LookBack) -> Vec<Suspect> {
        let masks = Masks {
            operands: WaveOperands::new(self.gpu, wave),
            wave,
        };
        let paths = look_back.paths(self.gpu, wave);
        // Each with the paths that agree on it, and its least distance from the pc.
        let mut found: Vec<(Suspect, BTreeSet<usize>, usize)> = Vec::new();
        let mut possible = 0;
        for path in paths.iter() {
            let Some(execs) = masks.along(path) else {
                continue;
            };
            possible += 1;
            for (distance, (step, exec)) in path.iter().zip(execs).enumerate() {
                let Some(access) = &step.access else { continue };
                let is_lost = access.overwrites_address() || step.since.spoils(access);
                let suspect = Suspect {
                    address: step.address,
                    access: access.clone(),
                    is_certain: exec.is_some() || access.is_scalar(),
                    is_outstanding: step.is_outstanding,
                    lanes: exec.unwrap_or(wave.lane_mask()),
                    record: if is_lost {
                        Record::Lost
                    } else {
                        Record::Registers
                    },
                };
                let key = |it: &Suspect| (it.address, it.is_certain, it.lanes, it.is_lost());
                match found
                    .iter_mut()
                    .find(|(other, ..)| key(other) == key(&suspect))
                {
                    Some((other, paths, least)) => {
                        other.is_outstanding |= suspect.is_outstanding;
                        paths.insert(possible);
                        *least = distance.min(*least);
                    }
                    None if suspect.lanes == 0 && !access.is_scalar() => {}
                    None => found.push((suspect, BTreeSet::from([possible]), distance)),
                }
            }
        }
        found.sort_by_key(|(.., distance)| *distance);
        (found.into_iter())
            .map(|(suspect, paths, _)| Suspect {
                is_certain: suspect.is_certain && paths.len() == possible,
                ..suspect
            })
            .collect()
    }
}

/// Works out what EXEC held earlier, from the lane masks that a wave's registers still hold.
struct Masks<'a> {
    operands: WaveOperands<'a>,
    wave: &'a Wave,
}

impl Masks<'_> {
    /// The mask in a register or a pair, unless it is among those `written`.
    fn intact(&self, first: ScalarOperand, written: &Written) -> Option<u64> {
        let half = |half| (!written.has_scalar(half)).then(|| self.operands.scalar(half))?;
        let high = if self.wave.lanes() == 64 {
            half(first.next())?
        } else {
            0
        };
        Some(u64::from(half(first)?) | u64::from(high) << 32)
    }

    /// What EXEC held before an instruction that copied it.
    fn saved_by(&self, step: &Step) -> Option<u64> {
        let Operation::Scalar {
            arithmetic,
            to,
            sources,
            words,
            saves_exec,
        } = step.effect.operation?
        else {
            return None;
        };
        let is_copy = arithmetic == Arithmetic::Move && sources[0] == Source::Register(EXEC);
        let copy = saves_exec.or(is_copy.then_some(to))?;
        self.intact(copy, &step.since)
            .filter(|_| 32 * u32::from(words) == self.wave.lanes())
    }

    /// What an instruction made of EXEC.
    fn set_by(&self, step: &Step) -> Option<u64> {
        let Operation::Scalar {
            arithmetic,
            to: EXEC,
            sources,
            words,
            ..
        } = step.effect.operation?
        else {
            return None;
        };
        let value = |source| match source {
            Source::Constant(value) => Some(value as u64),
            Source::Register(EXEC) => self.saved_by(step),
            Source::Register(first) => self.intact(first, &step.since.with(&step.effect)),
            Source::SharedBase | Source::Other => None,
        };
        let (left, right) = (value(sources[0])?, value(sources[1])?);
        let half = |shift: u32| {
            u64::from(arithmetic.apply((left >> shift) as u32, (right >> shift) as u32)) << shift
        };
        (32 * u32::from(words) == self.wave.lanes())
            .then(|| (half(0) | half(32)) & self.wave.all_lanes())
    }

    /// What EXEC held as each instruction of a path began, where that can be known. Nothing, if a
    /// branch of the path cannot have gone that way.
    fn along(&self, path: &[Step]) -> Option<Vec<Option<u64>>> {
        let mut execs = Vec::with_capacity(path.len());
        // Each stretch starts with the later of two writes of EXEC, but for the nearest to the pc.
        for stretch in path.chunk_by(|_, earlier| !earlier.effect.writes_exec()) {
            let is_present = execs.is_empty() && !stretch[0].effect.writes_exec();
            let exec = (is_present.then(|| self.wave.exec()))
                .or_else(|| stretch.iter().find_map(|step| self.saved_by(step)))
                .or_else(|| self.set_by(path.get(execs.len() + stretch.len())?));
            for step in stretch {
                let holds = |condition| match condition {
                    Condition::ExecZero(zero) => Some((exec? == 0) == zero),
                    Condition::VccZero(zero) => Some((self.intact(VCC, &step.since)? == 0) == zero),
                    Condition::Scc(_) | Condition::Other => None,
                };
                if step
                    .branch
                    .is_some_and(|(condition, held)| holds(condition) == Some(!held))
                {
                    return None;
                }
                execs.push(exec);
            }
        }
        Some(execs)
    }
}
