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
mod integer;
mod matrix;
mod operands;
mod operation;
mod packed;
mod real;
mod wide;

use multiversion::multiversion;

pub(crate) use cross_lane::CrossLane;
pub(crate) use decode::{decode, decode_scalar_float};
pub(crate) use matrix::Matrix;
pub(crate) use real::{max, min};

use self::dpp::Dpp;
use self::operands::{Destination, FlagDestination, Source};
use self::operation::{Inputs, MAX_SOURCES, Numerics, Operation, Outputs};
use crate::hwreg::{gpr_index, mode};
use crate::number::{Type, bit, lanes_of};
use crate::operand::{ZEROS, mask_where};
use crate::run::Flow;
use crate::{Apertures, Vector, Wave};

/// In a mask of the operands that M0 indexes, the destination follows the three sources.
const INDEXED_DESTINATION: u32 = 3;

/// One vector operation with its operands.
pub(crate) struct Valu {
    operation: Operation,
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
            flag: ZEROS,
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
    operations: &[Valu],
    wave: &mut Wave,
    apertures: &Apertures,
    workspace: &mut Workspace,
) -> Flow {
    let mut written = [0; 2];
    let mut raised = 0;
    for (index, (valu, outputs)) in operations.iter().zip(&mut workspace.results).enumerate() {
        if wave.mode & mode::FP_ROUND != 0 && valu.rounds_directedly(wave) {
            return Flow::NotModelled("directed rounding");
        }
        written[index] = valu.compute(
            wave,
            apertures,
            &mut workspace.sources,
            outputs,
            &mut raised,
        );
    }
    for ((valu, outputs), lanes) in operations.iter().zip(&workspace.results).zip(written) {
        let offset = valu.offset(wave, INDEXED_DESTINATION);
        valu.destination.store(wave, offset, lanes, outputs);
        if valu.operation.sets_flag {
            valu.flag
                .store(wave, mask_where(|lane| outputs.flag[lane] != 0) & lanes);
        }
    }
    if raised != 0 && wave.flag_exceptions(raised) {
        Flow::Flagged
    } else {
        Flow::Next
    }
}

impl Valu {
    /// Fills `outputs`, and gives the lanes to store.
    #[inline(always)]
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
        let mut inputs = Inputs {
            low: [&ZEROS; MAX_SOURCES],
            high: [&ZEROS; MAX_SOURCES],
        };
        for (index, (source, spare)) in self.sources.iter().zip(spare).enumerate() {
            let offset = self.offset(wave, index as u32);
            let dpp = self.dpp.as_deref().filter(|_| index == 0);
            let flush = flushing && flushes(wave, source.ty, Direction::In);
            (inputs.low[index], inputs.high[index]) = match source.plain_register() {
                Some(register) if dpp.is_none() && !flush => (
                    wave.vector(register.plus(offset)),
                    wave.vector(register.plus(offset + 1)),
                ),
                _ => {
                    source.load(wave, apertures, offset, spare);
                    if let Some(dpp) = dpp {
                        lanes = dpp.permute(spare, source.ty, lanes);
                    }
                    source.modify(spare, flush);
                    (&spare[0], &spare[1])
                }
            };
        }
        self.operation.apply(&inputs, lanes, outputs);
        if arithmetic && wave.enabled_exceptions() != 0 {
            *raised |= exceptions::raised(&self.operation, &inputs, outputs, lanes);
        }
        if self.clamp || self.scale != 1.0 || flushing {
            self.modify_result(wave, lanes, outputs);
        }
        lanes
    }

    /// What M0 adds to the register number of an operand.
    #[inline(always)]
    fn offset(&self, wave: &Wave, operand: u32) -> usize {
        if bit(self.indexed, operand) {
            wave.m0().min(u8::MAX.into()) as usize
        } else if wave.mode & mode::GPR_IDX_EN != 0
            && wave.family().generation() == 9
            && bit(wave.m0(), gpr_index::OPERANDS.trailing_zeros() + operand)
        {
            (wave.m0() & gpr_index::INDEX) as usize
        } else {
            0
        }
    }

    #[cold]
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
