//! Finds which lanes entered a function, when its code did not keep that mask.
//!
//! A callee saves a vector register only for the lanes that entered it, so a caller's lane is in
//! the stack or still in the register according to that mask. Divergent code splits the mask over
//! scalars, spill lanes and slots, but joins it again before it returns, whatever the data and by
//! whichever way. So we run just the mask arithmetic from here to a return, with made-up data.

use std::collections::HashMap;

use wavestub_arch::effect::{EXEC, Effect, Operation, Source, Spill};
use wavestub_arch::instruction::ScalarOperand;

use super::abi::SCALARS;
use super::callee::{Callee, Place, Point};

/// The mask on entry, given the lanes that are running now.
pub fn recover(callee: Callee<'_>, point: &Point<'_>, running: u64) -> Option<u64> {
    if running == callee.machine.all_lanes() {
        return Some(running);
    }
    let mut run = Run {
        callee,
        scalars: [None; SCALARS],
        vectors: HashMap::new(),
        whole_wave: point.state.exec_is_overridden(),
    };
    // A call changes nothing that the function still needs.
    for step in point.function.code.way_out(point.step)? {
        run.pass(&step.effect)?;
    }
    callee.mask(|word| run.scalar(ScalarOperand(EXEC.0 + word)))
}

/// What a register or a slot holds.
#[derive(Clone, Default)]
struct Content {
    /// Where the lanes are in the stopped wave, unless they are the program's data.
    initial: Option<Place>,
    /// The lanes that have been written since.
    written: Vec<(u8, Option<u32>)>,
}

struct Run<'a> {
    callee: Callee<'a>,
    /// Those that have been written, with their values if known.
    scalars: [Option<Option<u32>>; SCALARS],
    vectors: HashMap<Place, Content>,
    /// Whether vector moves now carry spilled scalars, and not the program's data.
    whole_wave: bool,
}

impl Run<'_> {
    fn pass(&mut self, effect: &Effect) -> Option<()> {
        match effect.operation {
            // A comparison may as well fail in every lane, but mask arithmetic must be exact.
            None if effect.writes_exec() && !effect.compares => return None,
            None => {
                effect
                    .scalars()
                    .for_each(|scalar| self.set(scalar, Some(0)));
                effect
                    .vectors()
                    .for_each(|to| self.copy(Some(Place::Register(to.0)), None));
            }
            Some(Operation::Scalar {
                arithmetic,
                to,
                sources,
                words,
                saves_exec,
            }) => {
                let results: Vec<_> = (0..words)
                    .map(|word| {
                        let [left, right] = sources.map(|source| self.source(source.word(word)));
                        let result = left.zip(right).map(|(l, r)| arithmetic.apply(l, r));
                        (word, result, self.scalar(ScalarOperand(EXEC.0 + word)))
                    })
                    .collect();
                for (word, result, exec) in results {
                    self.set(ScalarOperand(to.0 + word), result);
                    saves_exec.inspect(|saved| self.set(ScalarOperand(saved.0 + word), exec));
                }
            }
            Some(Operation::Copy { to, from }) => {
                self.copy(Some(Place::Register(to.0)), Some(Place::Register(from.0)));
            }
            Some(Operation::ReadLane { to, from, lane }) => {
                let Content { initial, written } = self.content(Place::Register(from.0));
                let value = match written.iter().find(|(at, _)| *at == lane) {
                    Some(&(_, value)) => value,
                    None => initial.and_then(|place| {
                        self.callee.read(place.home(self.callee.frame, lane.into()))
                    }),
                };
                self.set(to, value);
            }
            Some(Operation::WriteLane { to, lane, from }) => {
                let mut content = self.content(Place::Register(to.0));
                content.written.retain(|(at, _)| *at != lane);
                content.written.push((lane, self.source(from)));
                self.vectors.insert(Place::Register(to.0), content);
            }
            Some(Operation::Store(spill)) => {
                for (register, slot) in self.words(spill) {
                    self.copy(slot, register);
                }
            }
            Some(Operation::Load(spill)) => {
                for (register, slot) in self.words(spill) {
                    self.copy(register, slot);
                }
            }
        }
        if effect.writes_exec() {
            self.whole_wave = effect.overrides_exec();
        }
        Some(())
    }

    fn scalar(&self, scalar: ScalarOperand) -> Option<u32> {
        (*self.scalars.get(usize::from(scalar.0))?)
            .unwrap_or_else(|| self.callee.read(self.callee.scalar_home(scalar)))
    }

    fn source(&self, source: Source) -> Option<u32> {
        match source {
            Source::Register(scalar) => self.scalar(scalar),
            Source::Constant(value) => Some(value as u32),
            Source::SharedBase | Source::Other => Some(0),
        }
    }

    fn set(&mut self, scalar: ScalarOperand, value: Option<u32>) {
        if let Some(place) = self.scalars.get_mut(usize::from(scalar.0)) {
            *place = Some(value);
        }
    }

    fn content(&self, place: Place) -> Content {
        self.vectors.get(&place).cloned().unwrap_or(Content {
            initial: Some(place),
            written: Vec::new(),
        })
    }

    fn copy(&mut self, to: Option<Place>, from: Option<Place>) {
        let content = from
            .filter(|_| self.whole_wave)
            .map(|from| self.content(from));
        self.vectors
            .extend(to.map(|to| (to, content.unwrap_or_default())));
    }

    /// Each register of a spill and its slot.
    fn words(&self, spill: Spill) -> impl Iterator<Item = (Option<Place>, Option<Place>)> + use<> {
        let base = self
            .source(spill.base)
            .map(|base| base / self.callee.machine.stack_scale());
        (0..spill.count).map(move |index| {
            let offset = spill.offset + 4 * i32::from(index);
            let slot = base.and_then(|base| base.checked_add_signed(offset));
            (
                Some(Place::Register(spill.first.0 + u16::from(index))),
                slot.map(Place::Stack),
            )
        })
    }
}
