//! Scalar integer arithmetic.
//!
//! Each operation is written once over 64 bits, for sources extended by their type.

use crate::encoded::{Encoded, Refusal};
use crate::footprint::{Footprint, Logic, Reg, Role, ScalarFlow};
use crate::number::{Type, field, low_bits, signed_field};
use crate::opcodes::Encoding;
use crate::operand::Scalar;
use crate::run::Flow;
use crate::wave::slot;
use crate::{Apertures, Wave};

/// What an operation reads.
#[derive(Clone, Copy)]
struct Inputs {
    a: u64,
    b: u64,
    /// The destination's old value.
    old: u64,
    scc: bool,
    ty: Type,
}

impl Inputs {
    /// The second source as a shift count.
    fn count(self) -> u32 {
        self.b as u32 & (self.ty.bits() - 1)
    }

    /// The bit whose number is in the first source.
    fn selected(self) -> u64 {
        1 << (self.a as u32 & (self.ty.bits() - 1))
    }

    fn less(self) -> bool {
        if self.ty.is_signed() {
            (self.a as i64) < self.b as i64
        } else {
            self.a < self.b
        }
    }

    fn greater(self) -> bool {
        self.a != self.b && !self.less()
    }

    fn shift_right(self, count: u32) -> u64 {
        if self.ty.is_signed() {
            (self.a as i64 >> count) as u64
        } else {
            self.a >> count
        }
    }

    fn extract(self) -> u64 {
        let width = field(self.b as u32, 22, 16).min(self.ty.bits());
        let value = self.shift_right(self.count()) & low_bits(width);
        let negative = self.ty.is_signed() && width > 0 && value >> (width - 1) != 0;
        if negative {
            value | !low_bits(width)
        } else {
            value
        }
    }

    /// Counts from the top to the first bit that differs from the sign, or from zero.
    fn leading(self) -> u64 {
        let negative = self.ty.is_signed() && (self.a as i64) < 0;
        let differing = if negative { !self.a } else { self.a };
        differing
            .checked_ilog2()
            .map_or(u64::MAX, |top| (self.ty.bits() - 1 - top).into())
    }

    /// Joins what `each` makes of the number of every group of four bits that is not zero.
    fn quads(self, each: fn(u32) -> u64) -> u64 {
        (0..16)
            .filter(|quad| self.a >> (4 * quad) & 0xf != 0)
            .map(each)
            .sum()
    }
}

fn first_set(value: u64) -> u64 {
    if value == 0 {
        u64::MAX
    } else {
        value.trailing_zeros().into()
    }
}

/// How an operation sets SCC.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scc {
    Keep,
    NonZero,
    Carry,
    Overflow,
    Less,
    Greater,
}

/// What an operation does to EXEC, which is then its second source.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ExecUse {
    None,
    /// EXEC gets the result and the destination gets the old EXEC.
    Save,
    /// Both get the result.
    Write,
}

/// A scalar arithmetic instruction.
pub(crate) struct Salu {
    compute: fn(Inputs) -> u64,
    scc: Scc,
    exec: ExecUse,
    ty: Type,
    sources: [Scalar; 2],
    destination: u8,
    wide_result: bool,
}

impl Salu {
    pub fn decode(encoded: &Encoded) -> Result<Self, Refusal> {
        let name = &encoded.mnemonic["s_".len()..];
        let (stem, ty, result) = match name {
            "sext_i32_i8" => ("sext8", Type::I32, Type::I32),
            _ => {
                let (rest, ty) = Type::split(name).ok_or_else(|| encoded.not_modelled())?;
                let (stem, result) = Type::split(rest).unwrap_or((rest, ty));
                (
                    stem,
                    if stem.starts_with("pack") {
                        Type::U32
                    } else {
                        ty
                    },
                    result,
                )
            }
        };
        let (stem, exec) = match stem.rsplit_once('_') {
            Some((stem, "saveexec")) => (stem, ExecUse::Save),
            Some((stem, "wrexec")) => (stem, ExecUse::Write),
            _ => (stem, ExecUse::None),
        };
        let stem = stem.replace("cmpk", "cmp");
        let (compute, scc) = operation(&stem, ty).ok_or_else(|| encoded.not_modelled())?;

        let word = encoded.words[0];
        let source = |high, low| encoded.scalar(field(word, high, low), ty);
        let sources = match encoded.encoding {
            Encoding::Sop1 => [source(7, 0)?, Scalar::Slot(slot::EXEC as u8)],
            Encoding::Sopk if ty.is_signed() => [
                source(22, 16)?,
                Scalar::Constant(signed_field(word, 15, 0) as u64),
            ],
            Encoding::Sopk => [source(22, 16)?, Scalar::Constant(field(word, 15, 0).into())],
            _ => [source(7, 0)?, source(15, 8)?],
        };
        let destination = if stem.contains("cmp") {
            slot::DISCARD as u8
        } else {
            encoded.slot(field(word, 22, 16))
        };
        Ok(Self {
            compute,
            scc,
            exec,
            ty,
            sources,
            destination,
            wide_result: result.is_wide(),
        })
    }

    pub fn values(&self, wave: &Wave, apertures: &Apertures) -> [u64; 2] {
        self.sources.map(|it| it.read(wave, apertures))
    }

    pub fn footprint(&self, mnemonic: &str) -> Footprint {
        let stem = mnemonic["s_".len()..]
            .rsplit_once('_')
            .unwrap_or_default()
            .0;
        let stem = stem
            .trim_end_matches("_saveexec")
            .trim_end_matches("_wrexec");
        let logic = match stem {
            "mov" | "movk" | "not" | "xor" | "xnor" => Logic::Bitwise,
            "and" | "nand" => Logic::Decided([false, false]),
            "or" | "nor" => Logic::Decided([true, true]),
            "andn1" | "and_not0" | "orn2" | "or_not1" => Logic::Decided([true, false]),
            "andn2" | "and_not1" | "orn1" | "or_not0" => Logic::Decided([false, true]),
            "cselect" => Logic::Select,
            _ => Logic::Arithmetic,
        };
        // A shift count or a bit's number has one word, whatever the type.
        let whole = 1 + usize::from(self.ty.is_wide());
        let words = match stem {
            "movk" | "cmovk" => [0, 0],
            "bfm" | "bitset0" | "bitset1" => [1, 1],
            "lshl" | "lshr" | "ashr" | "bfe" | "bitcmp0" | "bitcmp1" => [whole, 1],
            _ => [whole; 2],
        };
        let sources = [0, 1].map(|index| {
            let first = Reg::of(self.sources[index]).filter(|it| *it != Reg::EXEC);
            Some((first?, words[index])).filter(|_| words[index] > 0)
        });
        let (destination, words) = (
            Reg::scalar(self.destination),
            1 + usize::from(self.wide_result),
        );
        let mut writes = Vec::from_iter(destination.run(words));
        let result = match self.exec {
            ExecUse::None if self.destination == slot::DISCARD as u8 => None,
            ExecUse::None => Some((destination, words)),
            ExecUse::Save | ExecUse::Write => Some((Reg::EXEC, words)),
        };
        let sets_scc = self.scc != Scc::Keep;
        writes.extend(sets_scc.then_some(Reg::SCC));
        let reads = sources
            .into_iter()
            .flatten()
            .flat_map(|(first, words)| first.run(words));
        let reads = reads.chain((logic == Logic::Select).then_some(Reg::SCC));
        let flow = ScalarFlow {
            logic,
            sources,
            result,
            sets_scc,
        };
        Footprint::new(reads.collect(), writes, Role::Scalar(flow))
    }

    #[inline(always)]
    pub fn execute(&self, wave: &mut Wave, apertures: &Apertures) -> Flow {
        let a = self.ty.extend(self.sources[0].read(wave, apertures));
        let b = self.ty.extend(self.sources[1].read(wave, apertures));
        let old = wave.pair(self.destination.into());
        let inputs = Inputs {
            a,
            b,
            old,
            scc: wave.scc,
            ty: self.ty,
        };
        let result = (self.compute)(inputs);
        wave.scc = match self.scc {
            Scc::Keep => wave.scc,
            Scc::NonZero if self.wide_result => result != 0,
            Scc::NonZero => result as u32 != 0,
            Scc::Carry => result >> 32 != 0,
            Scc::Overflow => result != Type::I32.extend(result),
            Scc::Less => inputs.less(),
            Scc::Greater => inputs.greater(),
        };
        let stored = if self.exec == ExecUse::Save {
            b
        } else {
            result
        };
        wave.write_scalar(self.destination, self.wide_result, stored);
        if self.exec != ExecUse::None {
            wave.write_scalar(slot::EXEC as u8, self.wide_result, result);
        }
        Flow::Next
    }
}

type Operation = (fn(Inputs) -> u64, Scc);

/// The meaning of a mnemonic without its types. Later spellings follow earlier ones.
fn operation(stem: &str, ty: Type) -> Option<Operation> {
    use Scc::*;
    let excess = if ty.is_signed() { Overflow } else { Carry };
    Some(match stem {
        "mov" => (|i| i.a, Keep),
        "movk" => (|i| i.b, Keep),
        "cmov" => (|i| if i.scc { i.a } else { i.old }, Keep),
        "cmovk" => (|i| if i.scc { i.b } else { i.old }, Keep),
        "cselect" => (|i| if i.scc { i.a } else { i.b }, Keep),

        "add" | "add_co" | "addk" | "addk_co" => (|i| i.a.wrapping_add(i.b), excess),
        "sub" | "sub_co" => (|i| i.a.wrapping_sub(i.b), excess),
        "addc" | "add_co_ci" => (|i| i.a + i.b + u64::from(i.scc), Carry),
        "subb" | "sub_co_ci" => (|i| i.a.wrapping_sub(i.b + u64::from(i.scc)), Carry),
        "add_nc" => (|i| i.a.wrapping_add(i.b), Keep),
        "sub_nc" => (|i| i.a.wrapping_sub(i.b), Keep),
        "lshl1_add" => (|i| (i.a << 1) + i.b, Carry),
        "lshl2_add" => (|i| (i.a << 2) + i.b, Carry),
        "lshl3_add" => (|i| (i.a << 3) + i.b, Carry),
        "lshl4_add" => (|i| (i.a << 4) + i.b, Carry),
        "mul" | "mulk" => (|i| i.a.wrapping_mul(i.b), Keep),
        "mul_hi" => (|i| i.a.wrapping_mul(i.b) >> 32, Keep),
        "min" => (|i| if i.less() { i.a } else { i.b }, Less),
        "max" => (|i| if i.greater() { i.a } else { i.b }, Greater),
        "abs" => (|i| (i.a as i32).unsigned_abs().into(), NonZero),
        "absdiff" => (
            |i| (i.a.wrapping_sub(i.b) as i32).unsigned_abs().into(),
            NonZero,
        ),

        "not" => (|i| !i.a, NonZero),
        "and" => (|i| i.a & i.b, NonZero),
        "or" => (|i| i.a | i.b, NonZero),
        "xor" => (|i| i.a ^ i.b, NonZero),
        "nand" => (|i| !(i.a & i.b), NonZero),
        "nor" => (|i| !(i.a | i.b), NonZero),
        "xnor" => (|i| !(i.a ^ i.b), NonZero),
        "andn1" | "and_not0" => (|i| !i.a & i.b, NonZero),
        "andn2" | "and_not1" => (|i| i.a & !i.b, NonZero),
        "orn1" | "or_not0" => (|i| !i.a | i.b, NonZero),
        "orn2" | "or_not1" => (|i| i.a | !i.b, NonZero),

        "lshl" => (|i| i.a << i.count(), NonZero),
        "lshr" | "ashr" => (|i| i.shift_right(i.count()), NonZero),
        "bfe" => (Inputs::extract, NonZero),
        "bfm" => (|i| (i.selected() - 1) << i.count(), Keep),
        "brev" => (|i| i.a.reverse_bits() >> (64 - i.ty.bits()), Keep),
        "bcnt0" => (|i| (i.ty.bits() - i.a.count_ones()).into(), NonZero),
        "bcnt1" => (|i| i.a.count_ones().into(), NonZero),
        "ff0" => (|i| first_set(i.ty.extend(!i.a)), Keep),
        "ff1" | "ctz" => (|i| first_set(i.a), Keep),
        "flbit" | "clz" | "cls" => (Inputs::leading, Keep),
        "sext" => (|i| i.a, Keep),
        "sext8" => (|i| i.a as i8 as u64, Keep),
        "bitset0" => (|i| i.old & !i.selected(), Keep),
        "bitset1" => (|i| i.old | i.selected(), Keep),
        "bitreplicate" => (
            |i| (0..32).map(|bit| (i.a >> bit & 1) * (3 << (2 * bit))).sum(),
            Keep,
        ),
        "wqm" => (|i| i.quads(|quad| 0xf << (4 * quad)), NonZero),
        "quadmask" => (|i| i.quads(|quad| 1 << quad), NonZero),
        "pack_ll" => (|i| i.a & 0xffff | i.b << 16, Keep),
        "pack_lh" => (|i| i.a & 0xffff | i.b & 0xffff_0000, Keep),
        "pack_hl" => (|i| i.a >> 16 | i.b << 16, Keep),
        "pack_hh" => (|i| i.a >> 16 | i.b & 0xffff_0000, Keep),

        "cmp_eq" => (|i| (i.a == i.b).into(), NonZero),
        "cmp_lg" => (|i| (i.a != i.b).into(), NonZero),
        "cmp_lt" => (|i| i.less().into(), NonZero),
        "cmp_ge" => (|i| (!i.less()).into(), NonZero),
        "cmp_gt" => (|i| i.greater().into(), NonZero),
        "cmp_le" => (|i| (!i.greater()).into(), NonZero),
        "bitcmp0" => (|i| !i.a >> i.count() & 1, NonZero),
        "bitcmp1" => (|i| i.a >> i.count() & 1, NonZero),
        _ => return None,
    })
}
