//! The vector unit.
//!
//! Decoding reduces every encoding to a [`Valu`]: an operation, and how each operand
//! is fetched or stored. A packed or dual instruction becomes two of them.

mod cross_lane;
mod decode;
mod division;
mod dpp;
mod exceptions;
mod fields;
mod float8;
mod footprint;
mod half;
mod integer;
mod last_bit;
mod matrix;
mod operands;
mod operation;
mod packed;
mod real;
mod wide;

use multiversion::multiversion;

pub(crate) use cross_lane::CrossLane;
pub(crate) use decode::{decode, decode_scalar_float};
pub use footprint::LaneOperation;
pub(crate) use footprint::footprint;
pub(crate) use matrix::Matrix;
pub(crate) use real::{max, min};

use self::dpp::Dpp;
use self::last_bit::Approximation;
use self::operands::{Destination, FlagDestination, Source};
use self::operation::{Inputs, MAX_SOURCES, Numerics, Operation, Outputs};
use crate::footprint::Rule;
use crate::hwreg::{gpr_index, mode};
use crate::number::{Type, bit, lanes_of};
use crate::operand::{ZEROS, pack};
use crate::run::Flow;
use crate::{Apertures, Vector, Wave};

/// In a mask of the operands that M0 indexes, the destination follows the three sources.
const INDEXED_DESTINATION: u32 = 3;

/// One vector operation with its operands.
pub(crate) struct Valu {
    operation: Operation,
    rule: Rule,
    sources: Vec<Source>,
    dpp: Option<Box<Dpp>>,
    destination: Destination,
    flag: FlagDestination,
    /// What a float result is multiplied by.
    scale: f64,
    /// Whether a float result is limited to the range from 0 to 1.
    clamp: bool,
    /// The operands that M0 indexes, whatever MODE says.
    indexed: u32,
    /// Whether this is scalar arithmetic, which uses lane 0 whatever EXEC says.
    uniform: bool,
    approximation: Option<Approximation>,
    /// Whether none of DPP, `scale`, `clamp`, `indexed`, `uniform` and `approximation` has any effect.
    plain: bool,
}

/// Room for sources that had to be changed, and for results before they are stored.
#[repr(align(64))]
pub(crate) struct Workspace {
    sources: [[Vector; 2]; MAX_SOURCES],
    results: [Outputs; 2],
}

impl Default for Workspace {
    fn default() -> Self {
        let outputs = || Outputs {
            low: ZEROS,
            high: ZEROS,
            flag: [false; 64],
        };
        Self {
            sources: [[ZEROS; 2]; MAX_SOURCES],
            results: [outputs(), outputs()],
        }
    }
}

/// Runs one operation, or two that both read before either writes.
#[multiversion(targets("x86_64+avx2+fma+bmi1+bmi2+lzcnt+popcnt"))]
pub(crate) fn execute(
    first: &Valu,
    second: Option<&Valu>,
    wave: &mut Wave,
    apertures: &Apertures,
    workspace: &mut Workspace,
) -> Flow {
    if !(first.is_plain(wave) && second.is_none_or(|second| second.is_plain(wave))) {
        return execute_in_general(first, second, wave, apertures, workspace);
    }
    let Workspace {
        sources,
        results: [outputs, second_outputs],
    } = workspace;
    let lanes = wave.active();
    first.compute_plainly(wave, apertures, lanes, sources, outputs);
    if let Some(second) = second {
        second.compute_plainly(wave, apertures, lanes, sources, second_outputs);
        second.store(wave, 0, lanes, second_outputs);
    }
    first.store(wave, 0, lanes, outputs);
    Flow::Next
}

#[inline(never)]
fn execute_in_general(
    first: &Valu,
    second: Option<&Valu>,
    wave: &mut Wave,
    apertures: &Apertures,
    workspace: &mut Workspace,
) -> Flow {
    let operations = || [Some(first), second].into_iter().flatten();
    if operations().any(|valu| valu.rounds_directedly(wave)) {
        return Flow::NotModelled("directed rounding");
    }
    let (mut written, mut raised) = ([0; 2], 0);
    for ((valu, outputs), lanes) in operations().zip(&mut workspace.results).zip(&mut written) {
        *lanes = valu.compute(
            wave,
            apertures,
            &mut workspace.sources,
            outputs,
            &mut raised,
        );
    }
    for ((valu, outputs), lanes) in operations().zip(&workspace.results).zip(written) {
        wave.liberties.last_bit |= valu.approximation.is_some();
        valu.store(wave, valu.offset(wave, INDEXED_DESTINATION), lanes, outputs);
    }
    if raised != 0 && wave.flag_exceptions(raised) {
        Flow::Flagged
    } else {
        Flow::Next
    }
}

impl Valu {
    /// Whether neither the instruction nor the wave's modes ask for more than the operation.
    #[inline(always)]
    fn is_plain(&self, wave: &Wave) -> bool {
        let usual_floats = || {
            wave.mode & (mode::FP_ROUND | mode::FP_DENORM) == mode::FP_DENORM
                && wave.enabled_exceptions() == 0
        };
        self.plain
            && wave.mode & mode::GPR_IDX_EN == 0
            && (self.operation.numerics == Numerics::Exact || usual_floats())
    }

    #[inline(always)]
    fn compute_plainly(
        &self,
        wave: &Wave,
        apertures: &Apertures,
        lanes: u64,
        spare: &mut [[Vector; 2]; MAX_SOURCES],
        outputs: &mut Outputs,
    ) {
        let mut inputs = Inputs::default();
        for (index, (source, spare)) in self.sources.iter().zip(spare).enumerate() {
            (inputs.low[index], inputs.high[index]) = match source.plain_register() {
                Some(register) if source.ty.is_wide() => {
                    (wave.vector(register), wave.vector(register.plus(1)))
                }
                Some(register) => (wave.vector(register), &ZEROS),
                None => {
                    source.load(wave, apertures, 0, spare);
                    source.modify(spare, false);
                    (&spare[0], &spare[1])
                }
            };
        }
        self.operation.apply(&inputs, lanes, outputs);
    }

    #[inline(always)]
    fn store(&self, wave: &mut Wave, offset: usize, lanes: u64, outputs: &Outputs) {
        self.destination.store(wave, offset, lanes, outputs);
        if self.operation.sets_flag {
            self.flag.store(wave, pack(&outputs.flag) & lanes);
        }
    }

    /// Fills `outputs`, and gives the lanes to store.
    fn compute(
        &self,
        wave: &Wave,
        apertures: &Apertures,
        spare: &mut [[Vector; 2]; MAX_SOURCES],
        outputs: &mut Outputs,
        raised: &mut u32,
    ) -> u64 {
        let mut lanes = if self.uniform { 1 } else { wave.active() };
        let arithmetic = self.operation.numerics != Numerics::Exact;
        let flushing = arithmetic && wave.mode & mode::FP_DENORM != mode::FP_DENORM;
        let mut inputs = Inputs::default();
        for (index, (source, spare)) in self.sources.iter().zip(spare).enumerate() {
            source.load(wave, apertures, self.offset(wave, index as u32), spare);
            if let (0, Some(dpp)) = (index, &self.dpp) {
                lanes = dpp.permute(spare, source.ty, lanes);
            }
            source.modify(spare, flushing && flushes(wave, source.ty, Direction::In));
            (inputs.low[index], inputs.high[index]) = (&spare[0], &spare[1]);
        }
        self.operation.apply(&inputs, lanes, outputs);
        if let Some(approximation) = self.approximation.filter(|_| wave.last_bits != 0) {
            approximation.vary(wave.last_bits, &inputs, lanes, outputs);
        }
        if arithmetic && wave.enabled_exceptions() != 0 {
            *raised |= exceptions::raised(&self.operation, &inputs, outputs, lanes);
        }
        if self.clamp || self.scale != 1.0 || flushing {
            self.modify_result(wave, lanes, outputs);
        }
        lanes
    }

    /// What M0 adds to the register number of an operand.
    fn offset(&self, wave: &Wave, operand: u32) -> usize {
        if bit(self.indexed, operand) {
            wave.m0().min(u8::MAX.into()) as usize
        } else if wave.is_indexing()
            && bit(wave.m0(), gpr_index::OPERANDS.trailing_zeros() + operand)
        {
            (wave.m0() & gpr_index::INDEX) as usize
        } else {
            0
        }
    }

    fn rounds_directedly(&self, wave: &Wave) -> bool {
        const SINGLE: u32 = 0b11;
        match self.operation.result {
            Some(Type::F32) => wave.mode & SINGLE != 0,
            Some(ty) => ty.is_float() && wave.mode & mode::FP_ROUND & !SINGLE != 0,
            None => false,
        }
    }

    /// Applies the output modifier, the clamp and the denormal mode to a float result.
    #[inline(never)]
    fn modify_result(&self, wave: &Wave, lanes: u64, outputs: &mut Outputs) {
        let Some(ty) = self.operation.result.filter(|ty| ty.is_float()) else {
            return;
        };
        let flush = self.operation.numerics != Numerics::Exact && flushes(wave, ty, Direction::Out);
        let clamps_nan = wave.is_gfx12() || wave.mode & mode::DX10_CLAMP != 0;
        for lane in lanes_of(lanes) {
            let mut raw = outputs.get(lane);
            if self.clamp || self.scale != 1.0 {
                let value = ty.value(raw) * self.scale;
                raw = ty.encode(match value {
                    _ if !self.clamp => value,
                    _ if value <= 0.0 || value.is_nan() && clamps_nan => 0.0,
                    _ => value.clamp(0.0, 1.0),
                });
            }
            outputs.set(lane, if flush { ty.flush(raw) } else { raw });
        }
    }
}

#[derive(Clone, Copy)]
enum Direction {
    In,
    Out,
}

/// Whether MODE turns denormals of this type into zero.
fn flushes(wave: &Wave, ty: Type, direction: Direction) -> bool {
    let keep = match (ty, direction) {
        (Type::F32, Direction::In) => mode::DENORM_IN_F32,
        (Type::F32, Direction::Out) => mode::DENORM_OUT_F32,
        (Type::F16 | Type::F64, Direction::In) => mode::DENORM_IN_F64_F16,
        (Type::F16 | Type::F64, Direction::Out) => mode::DENORM_OUT_F64_F16,
        _ => return false,
    };
    wave.mode & keep == 0
}
