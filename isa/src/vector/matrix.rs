//! Matrix multiply-accumulate: CDNA's MFMA and RDNA's WMMA.
//!
//! The wave computes D = A × B + C for square blocks, whatever EXEC says. A lane
//! holds a run of one row of A, and likewise of one column of B.

use super::float8::Float8;
use crate::encoded::{Encoded, Refusal};
use crate::footprint::{Footprint, Reg, Role, Word};
use crate::number::{Type, bit, field};
use crate::operand::{Register, Scalar, code};
use crate::run::Flow;
use crate::{Apertures, Family, Vector, Wave, WaveSize};

/// The type of the elements of A or B.
#[derive(Clone, Copy)]
enum Element {
    Float(Type),
    Float8(Float8),
    /// A single-precision float of which only ten bits of mantissa count.
    Xf32,
    Integer {
        bits: u32,
        signed: bool,
    },
}

impl Element {
    fn bits(self) -> usize {
        match self {
            Self::Float(ty) => ty.bits() as usize,
            Self::Float8(_) => 8,
            Self::Xf32 => 32,
            Self::Integer { bits, .. } => bits as usize,
        }
    }

    /// The element at `index` of those that a lane holds from `first` on.
    fn read(self, wave: &Wave, first: Register, lane: usize, index: usize) -> f64 {
        let at = index * self.bits();
        let word = |next| u64::from(wave.vector(first.plus(at / 32 + next))[lane]);
        let raw = (word(0) | word(1) << 32) >> (at % 32);
        match self {
            Self::Float(ty) => ty.value(raw),
            Self::Float8(format) => format.value(raw as u8),
            Self::Xf32 => Type::F32.value(raw & !0x1fff),
            Self::Integer { bits, signed: true } => {
                ((raw << (64 - bits)) as i64 >> (64 - bits)) as f64
            }
            Self::Integer {
                bits,
                signed: false,
            } => (raw << (64 - bits) >> (64 - bits)) as f64,
        }
    }
}

#[derive(Clone, Copy)]
enum Addend {
    Registers(Register),
    Constant(Scalar),
}

pub(crate) struct Matrix {
    family: Family,
    /// The rows and columns of a block of D.
    size: usize,
    /// The length of the sums.
    depth: usize,
    blocks: usize,
    factors: [(Register, Element); 2],
    addend: Addend,
    destination: Register,
    result: Type,
    /// gfx11 gives each 16-bit result a register, and uses this half of it.
    high_half: bool,
}

impl Matrix {
    pub fn decode(encoded: &Encoded) -> Result<Self, Refusal> {
        let [word, operands, _] = encoded.words;
        let Name {
            result,
            size,
            depth,
            blocks,
            input,
        } = Name::parse(encoded.mnemonic).ok_or_else(|| encoded.not_modelled())?;
        let mfma = encoded.generation() == 9;
        let factor = |index: u32| {
            let element = match input {
                "i8" => Element::Integer {
                    bits: 8,
                    signed: true,
                },
                "iu8" => Element::Integer {
                    bits: 8,
                    signed: bit(operands, 29 + index),
                },
                "iu4" => Element::Integer {
                    bits: 4,
                    signed: bit(operands, 29 + index),
                },
                "xf32" => Element::Xf32,
                // The mnemonic ends with A's format and B's.
                "fp8" | "bf8" => {
                    let name = encoded.mnemonic.rsplit('_').nth(1 - index as usize);
                    let format = name.and_then(|name| Float8::named(name, encoded.family));
                    Element::Float8(format.ok_or_else(|| encoded.not_modelled())?)
                }
                _ => Element::Float(Type::named(input).ok_or_else(|| encoded.not_modelled())?),
            };
            let number = field(operands, 9 * index + 7, 9 * index);
            Ok((
                Register::new(number, mfma && bit(operands, 27 + index)),
                element,
            ))
        };
        let factors = [factor(0)?, factor(1)?];
        let modifiers = match mfma {
            true => field(word, 14, 8) | field(operands, 31, 29),
            false if result.is_float() => field(word, 10, 8) | field(operands, 31, 29),
            false => field(word, 15, 15),
        };
        if modifiers != 0 {
            return Err(encoded.not_modelled_with("broadcast, negation or clamping"));
        }
        // Older mnemonics leave out the blocks: there are enough to fill every lane.
        let run = match factors[0].1.bits() {
            16 if input == "bf16" && !encoded.mnemonic.ends_with("_1k") => 2,
            8 | 16 => 4,
            _ => 1,
        };
        let implied = if encoded.family <= Family::Gfx90a {
            (64 * run / (size * depth)).max(1)
        } else {
            1
        };
        let acc = mfma && (encoded.family == Family::Gfx908 || bit(word, 15));
        let addend = match field(operands, 26, 18) {
            number @ code::V0.. => Addend::Registers(Register::new(number - code::V0, acc)),
            number => Addend::Constant(encoded.scalar(number, result)?),
        };
        Ok(Self {
            family: encoded.family,
            size,
            depth,
            blocks: blocks.unwrap_or(implied),
            factors,
            addend,
            destination: Register::new(field(word, 7, 0), acc),
            result,
            high_half: !mfma && bit(word, 13),
        })
    }

    /// The lane, and the place in it, of element `k` of a row of A or a column of B.
    fn factor_place(&self, lanes: usize, block: usize, line: usize, k: usize) -> (usize, usize) {
        let lines = self.size * self.blocks;
        let run = match self.family.generation() {
            11 => self.depth,
            // Elements of fewer bits than fill a word in every lane stay in the lower lanes.
            _ => (self.depth * lines / lanes).max(32 / self.factors[0].1.bits()),
        };
        (line + self.size * block + lines * (k / run), k % run)
    }

    /// The lane of an element of C or D, and its bit offset in that lane's registers.
    fn result_place(
        &self,
        size: WaveSize,
        block: usize,
        row: usize,
        column: usize,
    ) -> (usize, usize) {
        let (groups, bits) = (size.lanes() / self.size, self.result.bits() as usize);
        let (group, offset) = match self.family.generation() {
            9 if self.result == Type::F64 => {
                let line = row * self.blocks + block;
                (line % groups, bits * (line / groups))
            }
            9 => {
                let quad = (block * self.size + row) / 4;
                (quad % groups, bits * (4 * (quad / groups) + row % 4))
            }
            11 => (
                row % groups,
                32 * (row / groups) + 16 * usize::from(self.high_half && bits == 16),
            ),
            _ if size == WaveSize::Wave32 => (row / 8, bits * (row % 8)),
            _ => (row / 8 + 2 * (row / 4 % 2), bits * (row % 4)),
        };
        (column + self.size * group, offset)
    }

    /// Gives `route` each word of D, with the words of A, B and C that go into it.
    fn each_word(&self, size: WaveSize, route: &mut dyn FnMut(Word, &[Word])) {
        let mut sources = Vec::new();
        for (line, column) in
            (0..self.blocks * self.size).flat_map(|line| (0..self.size).map(move |it| (line, it)))
        {
            let (block, row) = (line / self.size, line % self.size);
            let (lane, at) = self.result_place(size, block, row, column);
            sources.clear();
            for ((first, element), line) in self.factors.into_iter().zip([row, column]) {
                for k in (0..self.depth).step_by((32 / element.bits()).max(1)) {
                    let (lane, place) = self.factor_place(size.lanes(), block, line, k);
                    let first = Reg::vector(first).plus(place * element.bits() / 32);
                    sources.extend(first.run(element.bits().div_ceil(32)).map(|it| (it, lane)));
                }
            }
            for word in at / 32..(at + self.result.bits() as usize).div_ceil(32) {
                if let Addend::Registers(first) = self.addend {
                    sources.push((Reg::vector(first).plus(word), lane));
                }
                route((Reg::vector(self.destination).plus(word), lane), &sources);
            }
        }
    }

    pub fn routes(&self, wave: &Wave, route: &mut dyn FnMut(Word, &[Word])) {
        self.each_word(wave.size, route);
    }

    pub fn footprint(&self, size: WaveSize) -> Footprint {
        let (mut reads, mut writes) = (Vec::new(), Vec::new());
        self.each_word(size, &mut |(to, lane), sources| {
            // Every lane has the same registers.
            if lane == 0 {
                writes.push(to);
                reads.extend(sources.iter().map(|(from, _)| *from));
            }
        });
        let role = Role::Exchange {
            is_late: false,
            computes: true,
        };
        Footprint::new(reads, writes, role)
    }

    #[inline(never)]
    pub fn execute(&self, wave: &mut Wave, apertures: &Apertures) -> Flow {
        let lines = self.blocks * self.size;
        let [a, b] = self.factors.map(|(first, element)| {
            let read = |index: usize| {
                let (line, k) = (index / self.depth, index % self.depth);
                let (lane, place) =
                    self.factor_place(wave.size.lanes(), line / self.size, line % self.size, k);
                element.read(wave, first, lane, place)
            };
            (0..lines * self.depth).map(read).collect::<Vec<_>>()
        });
        let mut results = Vec::with_capacity(lines * self.size);
        for (line, row) in a.chunks(self.depth).enumerate() {
            let block = line / self.size;
            let columns = b.chunks(self.depth).skip(block * self.size).take(self.size);
            for (index, column) in columns.enumerate() {
                let (lane, at) = self.result_place(wave.size, block, line % self.size, index);
                let addend = match self.addend {
                    Addend::Constant(constant) => self.result.value(constant.read(wave, apertures)),
                    Addend::Registers(first) => Element::Float(self.result).read(
                        wave,
                        first,
                        lane,
                        at / self.result.bits() as usize,
                    ),
                };
                let sum = row
                    .iter()
                    .zip(column)
                    .fold(addend, |sum, (a, b)| a.mul_add(*b, sum));
                let raw = if self.result.is_float() {
                    self.result.encode(sum)
                } else {
                    sum as i64 as u64
                };
                results.push((lane, at, raw));
            }
        }
        for (lane, at, raw) in results {
            self.store(wave, lane, at, raw);
        }
        Flow::Next
    }

    fn store(&self, wave: &mut Wave, lane: usize, at: usize, raw: u64) {
        let mut write = |next: usize, change: &dyn Fn(u32) -> u32| {
            let register: Option<&mut Vector> =
                wave.vector_mut(self.destination.plus(at / 32 + next));
            if let Some(register) = register {
                register[lane] = change(register[lane]);
            }
        };
        match self.result.bits() {
            16 => write(0, &|old| {
                old & !(0xffff << (at % 32)) | (raw as u32) << (at % 32)
            }),
            32 => write(0, &|_| raw as u32),
            _ => {
                write(0, &|_| raw as u32);
                write(1, &|_| (raw >> 32) as u32);
            }
        }
    }
}

/// What a mnemonic such as `v_mfma_f32_32x32x4_2b_f16` or `v_mfma_f32_32x32x4f16` says.
struct Name {
    result: Type,
    size: usize,
    depth: usize,
    blocks: Option<usize>,
    input: &'static str,
}

impl Name {
    fn parse(mnemonic: &'static str) -> Option<Self> {
        let mut parts = mnemonic.split('_').skip(2);
        let result = Type::named(parts.next()?)?;
        let mut shape = parts.next()?.splitn(3, 'x');
        let size = shape.next()?.parse().ok()?;
        let last = shape.nth(1)?;
        let (depth, mut input) =
            last.split_at(last.find(char::is_alphabetic).unwrap_or(last.len()));
        if input.is_empty() {
            input = parts.next()?;
        }
        let blocks = input.strip_suffix('b').and_then(|count| count.parse().ok());
        if blocks.is_some() {
            input = parts.next()?;
        }
        Some(Self {
            result,
            size,
            depth: depth.parse().ok()?,
            blocks,
            input,
        })
    }
}
