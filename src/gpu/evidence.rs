//! Which instruction stopped a wave. The hardware does not say, and the wave has moved past it.

use std::collections::HashMap;

use wavestub_arch::Register;
use wavestub_arch::access::{Access, Term};
use wavestub_arch::effect::Effect;
use wavestub_arch::instruction::{self, Flow};

use super::registers::{Touch, WaveOperands};
use super::scan::Outcome;
use super::{Gpu, Wave};

/// How many instructions back a late trap's cause is looked for.
const LOOK_BACK: usize = 64;
/// The longest function that is decoded to find the instructions before a pc.
const MAX_FUNCTION_BYTES: u64 = 16 << 20;

/// An instruction's address and bytes.
pub type Listed = (u64, Vec<u8>);

/// The instructions before each pc, nearest first. Waves that stop together share them.
#[derive(Default)]
pub struct Listings(HashMap<u64, Vec<Listed>>);

/// A memory instruction that a wave ran shortly before it stopped.
pub struct Suspect {
    pub address: u64,
    pub access: Access,
    record: Record,
}

/// Where the addresses that an instruction used can still be found.
enum Record {
    Registers,
    /// They were read before it was stepped.
    Foreseen(Vec<Touch>),
    Lost,
}

impl Suspect {
    pub fn is_lost(&self) -> bool {
        matches!(self.record, Record::Lost)
    }

    /// What each lane touched, unless the registers that said so have been overwritten.
    pub fn touches(&self, operands: &WaveOperands) -> Option<Vec<Touch>> {
        match &self.record {
            Record::Registers => Some(operands.touches(&self.access).collect()),
            Record::Foreseen(touches) => Some(touches.clone()),
            Record::Lost => None,
        }
    }
}

impl Gpu {
    /// What an instruction that is about to be stepped will touch, if that cannot be told afterwards.
    pub(super) fn foresee(&self, wave: &Wave, instruction: &[u8]) -> Option<Vec<Touch>> {
        let access =
            Access::decode(wave.family(), instruction).filter(Access::overwrites_address)?;
        Some(WaveOperands::new(self, wave).touches(&access).collect())
    }

    /// Instructions have no fixed length, so they are decoded from the start of the function.
    fn list_before(&self, wave: &Wave, pc: u64) -> Option<Vec<Listed>> {
        let function = self
            .code_object_at(pc)
            .and_then(|object| self.function_start(object, pc));
        let start = function.or(wave.dispatch().map(|dispatch| dispatch.entry))?;
        let mut code = vec![
            0;
            pc.checked_sub(start)
                .filter(|&size| size <= MAX_FUNCTION_BYTES)? as usize
        ];
        self.read_global(start, &mut code).ok()?;
        let found: Vec<_> = instruction::sweep(wave.family(), &code).collect();
        let falls_through = |flow| !matches!(flow, Flow::Branch(_) | Flow::SetPc(_) | Flow::End);
        let nearest = found
            .into_iter()
            .rev()
            .take(LOOK_BACK)
            .map_while(|(offset, decoded)| {
                let decoded =
                    decoded.filter(|decoded| falls_through(decoded.flow) && !decoded.is_call())?;
                Some((
                    start + offset as u64,
                    code[offset..offset + decoded.length].to_vec(),
                ))
            });
        Some(nearest.collect())
    }

    /// The instructions that can have caused an outcome, nearest first. If the wave was stepping,
    /// or the hardware was `precise`, there is only the one before the pc.
    pub(super) fn candidates(
        &self,
        wave: &Wave,
        outcome: &Outcome,
        precise: bool,
        listings: &mut Listings,
    ) -> Vec<Listed> {
        if let Some(origin) = outcome.stepped {
            return vec![(origin, self.fetch(wave, origin).bytes().to_vec())];
        }
        let pc = wave.state.pc();
        let before = listings
            .0
            .entry(pc)
            .or_insert_with(|| self.list_before(wave, pc).unwrap_or_default());
        before
            .iter()
            .take(if precise { 1 } else { LOOK_BACK })
            .cloned()
            .collect()
    }

    /// The memory instructions that can have caused an outcome, nearest first, and whether the
    /// first of them is known to be the cause.
    pub(super) fn suspects(
        &self,
        wave: &Wave,
        outcome: &Outcome,
        listings: &mut Listings,
    ) -> (Vec<Suspect>, bool) {
        let precise = self.settings.precise_memory;
        let mut suspects = Vec::new();
        let mut since: Vec<Effect> = Vec::new();
        for (address, bytes) in self.candidates(wave, outcome, precise, listings) {
            if let Some(access) = Access::decode(wave.family(), &bytes) {
                let overwritten = |term: &Term| since.iter().any(|effect| writes(effect, *term));
                let intact = !access.overwrites_address() && !access.terms.iter().any(overwritten);
                let record = match outcome.stepped.and(wave.foreseen.clone()) {
                    Some(touches) => Record::Foreseen(touches),
                    None if intact => Record::Registers,
                    None => Record::Lost,
                };
                suspects.push(Suspect {
                    address,
                    access,
                    record,
                });
            }
            // Before a change to EXEC, we no longer know which lanes took part.
            match Effect::of(wave.family(), wave.lanes, &bytes) {
                Some(effect) if !effect.writes_exec() => since.push(effect),
                _ => break,
            }
        }
        let exact = (precise || outcome.stepped.is_some()) && !suspects.is_empty();
        (suspects, exact)
    }
}

fn writes(effect: &Effect, term: Term) -> bool {
    let vector = |index: u8| {
        effect
            .vectors()
            .any(|written| written.register() == Register::Vector(index))
    };
    match term {
        Term::Scalar(operand) => effect.scalars().any(|written| written == operand),
        Term::ScalarPair(first) => effect
            .scalars()
            .any(|written| written == first || written == first.next()),
        Term::Vector(index) => vector(index),
        Term::VectorPair(first) => vector(first) || vector(first.saturating_add(1)),
    }
}
