//! What an instruction reads, writes and waits for, so that an [`Observer`] can follow its data.

use wavestub_arch::wait::Counter;

use crate::instruction::{Action, Instruction};
use crate::operand::{Derived, Register, Scalar};
use crate::wave::slot;
use crate::{Access, Apertures, Target, Vector, Wave, WaveSize};

/// Any register: a scalar's slot, SCC, a VGPR or an AccVGPR.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Reg(u16);

impl Reg {
    /// More than any [`Self::index`].
    pub const COUNT: usize = 1600;
    /// The scalar condition code.
    pub const SCC: Self = Self(255);
    /// The lower half of EXEC.
    pub const EXEC: Self = Self(slot::EXEC as u16);
    const FIRST_VGPR: u16 = 256;
    const FIRST_ACC: u16 = 1312;

    pub(crate) fn scalar(slot: u8) -> Self {
        Self(slot.into())
    }

    pub(crate) fn vector(register: Register) -> Self {
        let first = if register.acc {
            Self::FIRST_ACC
        } else {
            Self::FIRST_VGPR
        };
        Self(first).plus(register.index.into())
    }

    /// The register that a scalar source is, or is the first of.
    pub(crate) fn of(source: Scalar) -> Option<Self> {
        match source {
            Scalar::Slot(slot) => Some(Self::scalar(slot)),
            Scalar::Derived(Derived::Scc) => Some(Self::SCC),
            Scalar::Derived(Derived::Vccz) => Some(Self(slot::VCC as u16)),
            _ => None,
        }
    }

    /// The register that lies `count` further on.
    pub fn plus(self, count: usize) -> Self {
        Self((self.index() + count).min(Self::COUNT - 1) as u16)
    }

    /// So many registers from this one on.
    pub fn run(self, count: usize) -> impl Iterator<Item = Self> {
        (0..if self == Self::SCC { 1 } else { count }).map(move |next| self.plus(next))
    }

    /// A number of its own, for tables.
    pub fn index(self) -> usize {
        self.0.into()
    }

    /// Whether it has a word for each lane.
    pub fn is_vector(self) -> bool {
        self.0 >= Self::FIRST_VGPR
    }

    /// A bit that few other registers share, for quick tests of sets.
    pub fn bit(self) -> u128 {
        1 << if self.is_vector() {
            self.0 % 96
        } else {
            96 + self.0 % 32
        }
    }

    fn as_vector(self) -> Register {
        match self.0.checked_sub(Self::FIRST_ACC) {
            Some(index) => Register::new(index.into(), true),
            None => Register::vgpr(self.0.wrapping_sub(Self::FIRST_VGPR).into()),
        }
    }

    /// Its name in assembly.
    pub fn name(self) -> String {
        match self.as_vector() {
            Register { index, acc } if self.is_vector() => {
                format!("{}{index}", if acc { 'a' } else { 'v' })
            }
            _ => match self.index() {
                index @ ..slot::VCC => format!("s{index}"),
                slot::VCC..slot::TTMP => "vcc".into(),
                index @ slot::TTMP..slot::M0 => format!("ttmp{}", index - slot::TTMP),
                slot::M0 => "m0".into(),
                _ => "exec".into(),
            },
        }
    }
}

impl Wave {
    /// A vector register's words.
    #[inline]
    pub fn lanes_of(&self, register: Reg) -> &Vector {
        self.vector(register.as_vector())
    }

    /// A scalar register's word, or SCC as 0 or 1.
    #[inline]
    pub fn word_of(&self, register: Reg) -> u32 {
        match register {
            Reg::SCC => self.scc.into(),
            _ => self.scalars[register.index() % 256],
        }
    }
}

/// One instruction's use of registers and memory.
#[derive(Debug)]
pub struct Footprint {
    /// The registers that it reads, without EXEC.
    pub reads: Vec<Reg>,
    /// The registers that it writes.
    pub writes: Vec<Reg>,
    /// The [`Reg::bit`]s of both.
    pub bits: u128,
    /// What it does with them.
    pub role: Role,
}

/// What an instruction does, as far as the flow of data goes.
#[derive(Debug)]
pub enum Role {
    /// What it writes depends on nothing that it reads.
    Other,
    /// For each of [`Counter::ALL`] that it waits on, how many accesses it leaves under way.
    Wait([Option<u32>; 4]),
    /// It flushes or invalidates a vector cache, which the counters count.
    Cache,
    /// It branches on the registers that it reads.
    Branch,
    /// It calls a function.
    Call,
    /// It jumps to an address in registers, as a return does.
    Jump,
    /// `s_trap`, with its id.
    Trap(u8),
    /// It asks the hardware for a value, which comes late, as a scalar load's does.
    Ask,
    /// M0 adds to the numbers of its registers.
    Indexed,
    /// Scalar arithmetic.
    Scalar(ScalarFlow),
    /// One or two operations in each lane.
    Vector(Vec<LaneFlow>),
    /// It moves or mixes words between lanes, as [`Decoded::routes`] says.
    Exchange {
        /// Whether it passes through the LDS unit, so that its result comes late.
        is_late: bool,
        /// Whether it computes, as a matrix product does.
        computes: bool,
    },
    /// A load, a store or an atomic.
    Memory(MemoryFlow),
}

/// How each bit of a scalar result depends on the sources.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Logic {
    /// On the same bit of each.
    Bitwise,
    /// Likewise, unless the other source's bit has the value that is given for that source.
    Decided([bool; 2]),
    /// SCC chooses the first source or the second.
    Select,
    /// On all bits.
    Arithmetic,
}

/// A scalar operation.
#[derive(Clone, Copy, Debug)]
pub struct ScalarFlow {
    /// How the result depends on the sources.
    pub logic: Logic,
    /// Each source that is in registers, with how many.
    pub sources: [Option<(Reg, usize)>; 2],
    /// Where the result goes, with how many registers.
    pub result: Option<(Reg, usize)>,
    /// Whether SCC tells of the result.
    pub sets_scc: bool,
}

/// How a lane's result depends on its sources.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// It computes with all of them.
    Arithmetic,
    /// Likewise, but a source of zero decides the result.
    Product,
    /// It has some of the bits of a source, and no others if another source is zero.
    Mask,
    /// It has some or all of the bits of a source.
    Move,
    /// It joins some bits of each.
    Merge,
    /// The third source chooses the first or the second.
    Select,
    /// It corrects the first source, an estimate, by the other two.
    Fixup,
}

/// A source of a vector operation.
#[derive(Clone, Copy, Debug)]
pub struct LaneSource {
    /// Nothing, for a constant.
    pub register: Option<Reg>,
    /// Whether it has a second word.
    pub is_wide: bool,
    /// Whether it is a scalar with a bit for each lane.
    pub is_mask: bool,
}

/// A vector operation.
#[derive(Debug)]
pub struct LaneFlow {
    /// How the result depends on the sources.
    pub rule: Rule,
    /// In the order of the operation's operands.
    pub sources: Vec<LaneSource>,
    /// Where the result goes, with how many registers.
    pub result: Option<(Reg, usize)>,
    /// Whether the result goes above a lower part of its register that stays.
    pub is_upper_part: bool,
    /// Whether the result is a float.
    pub is_float: bool,
    /// The scalar that gets a bit for each lane, or SCC.
    pub flag: Option<Reg>,
}

/// The lanes in which a float is not finite.
#[derive(Clone, Copy, Debug, Default)]
pub struct Abnormal {
    /// Those with a NaN.
    pub nan: u64,
    /// Those with an infinity.
    pub infinite: u64,
}

/// What an atomic does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Update {
    /// It adds or subtracts.
    Sum,
    /// It swaps, whatever is there.
    Swap,
    /// It swaps if the value is as expected.
    CompareAndSwap,
    /// Any other, such as a maximum.
    Other,
}

/// The part of the GPU that makes an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// The scalar cache.
    Scalar,
    /// LDS.
    Lds,
    /// The vector cache.
    Vector,
    /// Either of the last two, as the address says.
    Flat,
}

/// A memory instruction.
#[derive(Debug)]
pub struct MemoryFlow {
    /// What makes the access.
    pub unit: Unit,
    /// A read, a write or an atomic.
    pub access: Access,
    /// For an atomic, what it does.
    pub update: Option<Update>,
    /// The bytes at each address.
    pub bytes: usize,
    /// How many addresses a lane has: two for `ds_read2` and its kin.
    pub parts: usize,
    /// The registers that make up its addresses.
    pub address: Vec<Reg>,
    /// For each part, the first register of what is stored.
    pub data: [Reg; 2],
    /// The first register of what is loaded. The parts follow each other.
    pub result: Option<Reg>,
    /// Whether it loads half a register, and keeps the other half.
    pub is_half: bool,
    /// Whether that, or what it stores, is the upper half.
    pub is_upper: bool,
    /// Whether it goes past a cache, as volatile and atomic accesses do.
    pub is_coherent: bool,
    /// Whether it loads a word of LDS for each lane, from this offset plus M0 on.
    pub into_lds: Option<i32>,
}

/// Where the lanes of one part of an access go.
#[derive(Clone, Debug)]
#[repr(align(64))]
pub struct Reach {
    /// The lanes that reach global memory. A scalar access counts as lane 0.
    pub global: u64,
    /// The lanes that reach LDS.
    pub lds: u64,
    /// The lanes that reach their private memory.
    pub private: u64,
    /// For each lane: an address, an offset in LDS, or the true address of its first private byte.
    pub addresses: [u64; 64],
}

impl Default for Reach {
    fn default() -> Self {
        Self {
            global: 0,
            lds: 0,
            private: 0,
            addresses: [0; 64],
        }
    }
}

/// A word of a vector register, or a scalar register with lane 0.
pub type Word = (Reg, usize);

/// Is told of each instruction that a wave runs. Waves that share a [`CodeCache`](crate::CodeCache)
/// and are observed must have one size.
pub trait Observer {
    /// Comes before the instruction. If it returns true, the wave stays there and its run ends.
    fn before(&mut self, wave: &Wave, instruction: Decoded<'_>, lds: &[u8]) -> bool;
    /// Comes after it.
    fn after(&mut self, wave: &Wave, instruction: Decoded<'_>);
    /// Takes the place of [`Self::before`] where there is no instruction to fetch.
    fn stops_at_bad_fetch(&mut self, _wave: &Wave) -> bool {
        false
    }
}

/// An instruction that an [`Observer`] is shown.
#[derive(Clone, Copy)]
pub struct Decoded<'a> {
    pub(crate) instruction: &'a Instruction,
    pub(crate) setting: &'a Setting,
}

/// What is the same for all of a wave's instructions. Apart, it lets a [`Decoded`] fit in two registers.
pub(crate) struct Setting {
    pub target: Target,
    pub apertures: Apertures,
    pub size: WaveSize,
}

impl<'a> Decoded<'a> {
    /// What it reads, writes and waits for.
    #[inline]
    pub fn footprint(self) -> &'a Footprint {
        let of = move || Footprint::of(self.instruction, &self.setting.target, self.setting.size);
        self.instruction.footprint.get_or_init(of)
    }

    /// Finds where one part of a memory instruction goes. With `private` off, the first lane may
    /// stand for all that name the same private offset, which is faster.
    #[inline]
    pub fn reach(self, wave: &Wave, part: usize, private: bool, reach: &mut Reach) {
        (reach.global, reach.lds, reach.private) = (0, 0, 0);
        match &self.instruction.action {
            Action::VectorMemory(access) => {
                access.reach(wave, &self.setting.apertures, part, private, reach)
            }
            Action::ScalarMemory(access) => {
                let (address, bytes) = access.locate(wave, &self.setting.apertures);
                (reach.addresses[0], reach.global) = (address, (bytes > 0).into());
            }
            _ => {}
        }
    }

    /// For a [`Role::Exchange`]: gives `route` each word that it writes, with the words that go into it.
    pub fn routes(self, wave: &Wave, route: &mut dyn FnMut(Word, &[Word])) {
        match &self.instruction.action {
            Action::CrossLane(exchange) => exchange.routes(wave, &self.setting.apertures, route),
            Action::Matrix(matrix) => matrix.routes(wave, route),
            _ => {}
        }
    }

    /// For a [`Role::Scalar`]: the values of its sources.
    pub fn scalar_sources(self, wave: &Wave) -> [u64; 2] {
        match &self.instruction.action {
            Action::Scalar(salu) => salu.values(wave, &self.setting.apertures),
            _ => [0; 2],
        }
    }

    /// One of the operations of a [`Role::Vector`].
    pub fn operation(self, index: usize) -> Option<crate::vector::LaneOperation<'a>> {
        let valu = match &self.instruction.action {
            Action::Vector(valu) => valu,
            Action::Pair(pair) => pair.get(index)?,
            _ => return None,
        };
        Some(valu.observed(&self.setting.apertures))
    }
}

impl Footprint {
    pub(crate) fn new(reads: Vec<Reg>, writes: Vec<Reg>, role: Role) -> Self {
        let tidy = |mut all: Vec<Reg>| {
            all.retain(|it| !(slot::FLAT_SCRATCH..Reg::SCC.index()).contains(&it.index()));
            all.sort();
            all.dedup();
            all
        };
        let (reads, writes) = (tidy(reads), tidy(writes));
        Self {
            bits: (reads.iter().chain(&writes)).fold(0, |bits, it| bits | it.bit()),
            reads,
            writes,
            role,
        }
    }

    #[cold]
    fn of(instruction: &Instruction, target: &Target, lanes: WaveSize) -> Box<Self> {
        Box::new(match &instruction.action {
            Action::Nothing => {
                let bytes = bytemuck::cast_slice(&instruction.words);
                let family = wavestub_arch::Target::from_name(target.name).map(|it| it.family);
                let left = Counter::ALL.map(|counter| counter.left_by(family?, bytes));
                let is_cache =
                    ["buffer_", "global_"].map(|it| instruction.mnemonic.starts_with(it));
                let role = match left {
                    _ if is_cache.contains(&true) => Role::Cache,
                    [None, None, None, None] => Role::Other,
                    _ => Role::Wait(left),
                };
                Self::new(Vec::new(), Vec::new(), role)
            }
            Action::Scalar(salu) => salu.footprint(instruction.mnemonic),
            Action::Control(control) => control.footprint(lanes),
            Action::Vector(valu) => crate::vector::footprint(std::slice::from_ref(valu), lanes),
            Action::Pair(pair) => crate::vector::footprint(&pair[..], lanes),
            Action::CrossLane(it) => it.footprint(instruction.mnemonic.starts_with("ds_")),
            Action::Matrix(matrix) => matrix.footprint(lanes),
            Action::ScalarMemory(access) => access.footprint(),
            Action::VectorMemory(access) => access.footprint(target.family, instruction),
            Action::Refused(_) => Self::new(Vec::new(), Vec::new(), Role::Other),
        })
    }
}
