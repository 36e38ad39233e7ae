//! The flow of data through vector operations.

use super::Valu;
use super::operands::{Destination, FlagDestination, Place, Rest, Source};
use crate::footprint::{Abnormal, Footprint, LaneFlow, LaneSource, Reg, Role, Rule};
use crate::number::Type;
use crate::operand::{ZEROS, mask_where};
use crate::{Apertures, Vector, Wave, WaveSize};

impl Rule {
    /// The rule of an operation, by its mnemonic without `v_` and without its type.
    pub(super) fn named(stem: &str) -> Self {
        match stem {
            "cndmask" => Self::Select,
            "div_fixup" => Self::Fixup,
            "and" => Self::Mask,
            "mul_lo" | "mul_hi" | "mul_u32" | "mul_i32" => Self::Product,
            "mov" | "lshlrev" | "lshrrev" | "ashrrev" | "bfe" => Self::Move,
            "or" | "or3" | "and_or" | "lshl_or" | "bfi" | "perm" | "alignbit" | "alignbyte"
            | "pack_b32" => Self::Merge,
            _ if stem.starts_with("cvt_pk") => Self::Merge,
            _ => Self::Arithmetic,
        }
    }
}

fn lane_source(source: &Source, size: WaveSize) -> LaneSource {
    let register = match source.place {
        Place::Vector(register) => Some(Reg::vector(register)),
        Place::Scalar(scalar) | Place::Mask(scalar) => Reg::of(scalar),
        Place::LaneIndex => None,
    };
    let is_mask = matches!(source.place, Place::Mask(_));
    LaneSource {
        register,
        is_wide: source.ty.is_wide() || (is_mask && size == WaveSize::Wave64),
        is_mask,
    }
}

fn lane_flow(valu: &Valu, size: WaveSize) -> LaneFlow {
    let (result, is_upper_part) = match valu.destination {
        Destination::None => (None, false),
        Destination::Whole { register, wide } => {
            (Some((Reg::vector(register), 1 + usize::from(wide))), false)
        }
        Destination::Part {
            register,
            part,
            rest,
        } => (
            Some((Reg::vector(register), 1)),
            part.shift > 0 && rest == Rest::Preserve,
        ),
        Destination::Scalar { slot, .. } => (Some((Reg::scalar(slot), 1)), false),
    };
    LaneFlow {
        rule: valu.rule,
        sources: Vec::from_iter(valu.sources.iter().map(|it| lane_source(it, size))),
        result,
        is_upper_part,
        is_float: valu.operation.result.is_some_and(Type::is_float),
        flag: valu.operation.sets_flag.then_some(match valu.flag {
            FlagDestination::Mask(slot) => Reg::scalar(slot),
            FlagDestination::MaskAndExec(_) => Reg::EXEC,
            FlagDestination::Scc => Reg::SCC,
        }),
    }
}

pub(crate) fn footprint(operations: &[Valu], size: WaveSize) -> Footprint {
    if operations.iter().any(|it| it.indexed != 0) {
        return Footprint::new(Vec::new(), Vec::new(), Role::Indexed);
    }
    let flows = Vec::from_iter(operations.iter().map(|it| lane_flow(it, size)));
    let (mut reads, mut writes) = (Vec::new(), Vec::new());
    for flow in &flows {
        for it in &flow.sources {
            let words = 1 + usize::from(it.is_wide);
            reads.extend(it.register.iter().flat_map(|first| first.run(words)));
        }
        let flag = flow.flag.map(|it| (it, size.lanes() / 32));
        let results = flow.result.into_iter().chain(flag);
        writes.extend(results.flat_map(|(first, words)| first.run(words)));
    }
    Footprint::new(reads, writes, Role::Vector(flows))
}

/// A vector operation that an observer is shown.
#[derive(Clone, Copy)]
pub struct LaneOperation<'a> {
    valu: &'a Valu,
    apertures: &'a Apertures,
}

impl Valu {
    pub fn observed<'a>(&'a self, apertures: &'a Apertures) -> LaneOperation<'a> {
        LaneOperation {
            valu: self,
            apertures,
        }
    }
}

fn abnormal(ty: Type, [low, high]: [&Vector; 2]) -> Abnormal {
    let (top, infinity) = match ty {
        Type::F64 => (high.map(|it| it << 1), 0xffe0_0000),
        Type::F32 => (low.map(|it| it << 1), 0xff00_0000),
        Type::Bf16 => (low.map(|it| it << 17), 0xff00_0000),
        Type::F16 | Type::F16x2 => (low.map(|it| it << 17), 0xf800_0000),
        _ => return Abnormal::default(),
    };
    Abnormal {
        nan: mask_where(|lane| top[lane] > infinity),
        infinite: mask_where(|lane| top[lane] == infinity),
    }
}

impl LaneOperation<'_> {
    /// The lanes that it writes, and for each lane the one whose first source it takes, if any.
    pub fn lanes(self, wave: &Wave) -> (u64, Option<[Option<u8>; 64]>) {
        let active = if self.valu.uniform { 1 } else { wave.active() };
        let Some(dpp) = &self.valu.dpp else {
            return (active, None);
        };
        let mut numbers = [std::array::from_fn(|lane| lane as u32 + 1), ZEROS];
        let written = dpp.permute(&mut numbers, Type::U32, active);
        (
            written,
            Some(numbers[0].map(|it| (it as u8).checked_sub(1))),
        )
    }

    /// The words of a source, as the operation gets them.
    pub fn source(self, wave: &Wave, index: usize) -> [Vector; 2] {
        let (source, mut words) = (&self.valu.sources[index], [ZEROS; 2]);
        source.load(wave, self.apertures, 0, &mut words);
        if let (0, Some(dpp)) = (index, &self.valu.dpp) {
            dpp.permute(&mut words, source.ty, wave.active());
        }
        source.modify(&mut words, false);
        words
    }

    /// The lanes in which a source is a float that is not finite.
    pub fn abnormal_source(self, wave: &Wave, index: usize) -> Abnormal {
        let [low, high] = self.source(wave, index);
        abnormal(self.valu.sources[index].ty, [&low, &high])
    }

    /// Likewise for its result, once it has run.
    pub fn abnormal_result(self, wave: &Wave) -> Abnormal {
        let ty = self.valu.operation.result.unwrap_or(Type::U32);
        let low = match self.valu.destination {
            Destination::Whole { register, .. } => {
                return abnormal(ty, [register, register.plus(1)].map(|it| wave.vector(it)));
            }
            Destination::Part { register, part, .. } => {
                wave.vector(register).map(|word| word >> part.shift)
            }
            Destination::Scalar { slot, .. } => [wave.scalars[usize::from(slot)]; 64],
            Destination::None => ZEROS,
        };
        abnormal(ty, [&low, &ZEROS])
    }
}
