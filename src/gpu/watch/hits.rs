//! Whether a wave that has raised a watch really touched the range, and in which lane.

use wavestub_arch::access::{Access, Kind, Operands, Term};

use super::{Entry, Watch, WatchKind, Watches};
use crate::gpu::fault::{Diagnosis, LookBack, Suspect};
use crate::gpu::state::{Outcome, WaveOperands};
use crate::gpu::{GpuState, Lane, Result, Stop, StopReason, Wave};

impl Watches {
    /// Whether the wave can be seen to have touched a range whose watch it has raised.
    pub fn has_evidence(
        &self,
        diagnosis: Diagnosis,
        outcome: &Outcome,
        look_back: &mut LookBack,
    ) -> bool {
        diagnosis.gpu.wave(outcome.wave).is_ok_and(|wave| {
            let mut hit = self
                .entries
                .iter()
                .filter(|entry| entry.was_hit(wave, outcome));
            hit.any(|entry| {
                attribute(
                    diagnosis.gpu,
                    wave,
                    &entry.watch,
                    &diagnosis.suspects(wave, outcome, look_back).0,
                )
                .is_some()
            })
        })
    }

    /// The stop of a wave that touched watched memory, unless it touched only its neighbours.
    pub fn hit(
        &mut self,
        diagnosis: Diagnosis,
        outcome: &Outcome,
        look_back: &mut LookBack,
    ) -> Result<Option<Stop>> {
        let stop = |watch, lane, instruction, exact| {
            Some(Stop {
                reason: StopReason::Watchpoint(watch),
                lane,
                instruction,
                exact,
            })
        };
        let wave = diagnosis.gpu.wave(outcome.wave)?;
        if outcome.stepped.is_some() && self.steps(wave) {
            let (suspects, _) = diagnosis.suspects(wave, outcome, look_back);
            for Entry { watch, .. } in self.entries.iter().filter(|entry| entry.steps(wave)) {
                if let Some((instruction, lane)) = attribute(diagnosis.gpu, wave, watch, &suspects)
                {
                    return Ok(stop(*watch, lane, Some(instruction), true));
                }
            }
        }
        for index in 0..self.entries.len() {
            let (wave, entry) = (diagnosis.gpu.wave(outcome.wave)?, &self.entries[index]);
            if !entry.was_hit(wave, outcome) {
                continue;
            }
            let (watch, value) = (entry.watch, entry.watch.value(diagnosis.gpu));
            let (suspects, exact) = diagnosis.suspects(wave, outcome, look_back);
            let (instruction, lane) = attribute(diagnosis.gpu, wave, &watch, &suspects).unzip();
            let unchanged = value.is_some() && value == entry.value;
            let found = match suspects.first().filter(|_| exact) {
                Some(suspect) if !suspect.is_lost() => {
                    instruction.and(stop(watch, lane.flatten(), instruction, true))
                }
                _ if watch.kind == WatchKind::Write && unchanged => None,
                Some(suspect) => {
                    match lanes_that_loaded(diagnosis.gpu, wave, entry, &suspect.access).as_deref()
                    {
                        Some([]) => None,
                        lanes => stop(
                            watch,
                            lanes.and_then(|lanes| lanes.first().copied()),
                            Some(suspect.address),
                            false,
                        ),
                    }
                }
                None => stop(watch, lane.flatten(), instruction, false),
            };
            if found.is_some() {
                self.entries[index].value = value;
                return Ok(found);
            }
        }
        Ok(None)
    }
}

/// The instruction and lane that can be seen to have touched a watched range.
fn attribute(
    gpu: &GpuState,
    wave: &Wave,
    watch: &Watch,
    suspects: &[Suspect],
) -> Option<(u64, Option<Lane>)> {
    let operands = WaveOperands::new(gpu, wave);
    suspects
        .iter()
        .filter(|suspect| watch.catches(suspect.access.kind))
        .find_map(|suspect| {
            let mut touches = suspect.touches(&operands)?.into_iter();
            let touch = touches.find(|touch| watch.covers(touch))?;
            Some((suspect.address, touch.lane))
        })
}

/// For a load that has overwritten its address: the lanes that got the watched value, which
/// are the only ones that can have read it. Nothing, if the sizes rule out that test.
fn lanes_that_loaded(
    gpu: &GpuState,
    wave: &Wave,
    entry: &Entry,
    access: &Access,
) -> Option<Vec<Lane>> {
    let (Some(Term::Vector(first)), Kind::Load) = (access.result, access.kind) else {
        return None;
    };
    let value = entry
        .watch
        .value(gpu)
        .filter(|now| entry.value.as_ref() == Some(now))?;
    let aligned =
        entry.watch.address.is_multiple_of(4) && value.len().is_multiple_of(4) && access.size >= 4;
    let words: Vec<u32> = aligned.then(|| {
        value
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u32::from_le_bytes)
            .collect()
    })?;
    let operands = WaveOperands::new(gpu, wave);
    let got = |lane: &Lane| {
        let mut loaded = (0..access.size as u8 / 4)
            .filter_map(|word| operands.vector(first.checked_add(word)?, lane.0.into()));
        loaded.any(|word| words.contains(&word))
    };
    Some(Lane::each_of(wave.exec()).filter(got).collect())
}
