//! Follows bad values through a wave's registers: those that nothing wrote, and NaNs and infinities.
//!
//! Compilers load more than they use, and library functions make infinities that they then drop.
//! So a bad value counts only once it decides a branch or an address, or is stored in global memory.

use foldhash::HashMap;
use wavestub_isa::footprint::{Abnormal, Decoded, LaneFlow, Logic, Reg, Rule, ScalarFlow, Word};
use wavestub_isa::{Wave, lanes_of, mask_where};

use crate::finding::Findings;
use crate::{Finding, Kind, Place, Touch};

/// The most bad values that are told apart in one workgroup. Later ones are not followed.
const MOST_ORIGINS: usize = 1 << 20;

/// Where a bad value has come from. The default is a good value's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mark(u32);

impl Mark {
    pub const GOOD: Self = Self(0);
    /// It may be padding, and so may be copied.
    const PADDING: u32 = 1 << 31;
    const NOT_FINITE: u32 = 1 << 30;

    #[inline]
    pub fn is_bad(self) -> bool {
        self != Self::GOOD
    }

    pub fn is_not_finite(self) -> bool {
        self.0 & Self::NOT_FINITE != 0
    }

    pub fn may_be_padding(self) -> bool {
        self.0 & Self::PADDING != 0
    }

    /// Itself, unless its value is defined, though not finite.
    pub fn undefined(self) -> Self {
        if self.is_not_finite() {
            Self::GOOD
        } else {
            self
        }
    }

    /// What is computed from padding is no padding.
    pub fn computed(self) -> Self {
        Self(self.0 & !Self::PADDING)
    }

    pub fn or(self, other: Self) -> Self {
        if self.is_bad() { self } else { other }
    }
}

/// The origin of each of a workgroup's [`Mark`]s.
#[derive(Default)]
pub struct Origins(Vec<(Kind, Place, Option<Touch>)>);

impl Origins {
    pub fn add(
        &mut self,
        kind: Kind,
        place: Place,
        touch: Option<Touch>,
        is_padding: bool,
    ) -> Mark {
        if self.0.len() == MOST_ORIGINS {
            return Mark::GOOD;
        }
        self.0.push((kind, place, touch));
        let flag = |on: bool, bit: u32| if on { bit } else { 0 };
        Mark(
            self.0.len() as u32
                | flag(is_padding, Mark::PADDING)
                | flag(kind == Kind::NotFinite, Mark::NOT_FINITE),
        )
    }

    /// A bad value has been used.
    pub fn blame(&self, mark: Mark, user: Place, found: &mut Findings) {
        let number = mark.0 & !(Mark::PADDING | Mark::NOT_FINITE);
        if let Some(&(kind, place, touch)) = self.0.get((number as usize).wrapping_sub(1)) {
            found.add(Finding::new(kind, place, touch).with(user));
        }
    }
}

/// A mark for each lane of a vector register, or for each bit of a pair of scalar ones.
type Marks = [Mark; 64];
const GOOD: Marks = [Mark::GOOD; 64];

/// Whether a word has the bits of a NaN or an infinity, in any of the usual formats.
pub fn looks_not_finite(word: u32) -> bool {
    [0x7f80_0000, 0x7c00_0000, 0x7f80, 0x7c00]
        .iter()
        .any(|bits| word & bits == *bits)
}

/// The marks of one wave's registers and private memory.
#[derive(Default)]
pub struct Taint {
    /// By [`Reg::index`]; empty until the first mark.
    registers: Vec<Option<Box<Marks>>>,
    marked: usize,
    /// By true address.
    pub private: HashMap<u64, Mark>,
}

impl Taint {
    #[inline]
    pub fn is_clean(&self) -> bool {
        self.marked == 0
    }

    #[inline]
    pub fn has_any(&self, registers: &[Reg]) -> bool {
        registers.iter().any(|it| self.marks(*it).is_some())
    }

    #[inline]
    fn marks(&self, register: Reg) -> Option<&Marks> {
        self.registers.get(register.index())?.as_deref()
    }

    /// The mark of one lane's word. A scalar is the same for all.
    pub fn get(&self, register: Reg, lane: usize) -> Mark {
        match self.marks(register) {
            None => Mark::GOOD,
            Some(marks) if register.is_vector() => marks[lane],
            Some(marks) => first_bad(marks),
        }
    }

    /// Marks these lanes of a vector register, or these bits of a scalar one.
    fn put(&mut self, register: Reg, lanes: u64, new: impl Fn(usize) -> Mark) {
        let mut marks = self.marks(register).copied().unwrap_or(GOOD);
        lanes_of(lanes).for_each(|lane| marks[lane] = new(lane));
        let is_marked = marks != GOOD;
        if is_marked || self.marks(register).is_some() {
            self.registers.resize(Reg::COUNT, None);
            let slot = &mut self.registers[register.index()];
            self.marked = self.marked + usize::from(is_marked) - usize::from(slot.is_some());
            *slot = is_marked.then(|| Box::new(marks));
        }
    }

    /// Marks one lane's word, or the whole of a scalar.
    pub fn set(&mut self, (register, lane): Word, mark: Mark) {
        let lanes = match register.is_vector() {
            true => 1 << lane,
            false => u32::MAX.into(),
        };
        match self.registers.get_mut(register.index()) {
            Some(Some(marks)) if mark.is_bad() && register.is_vector() => marks[lane] = mark,
            _ => self.put(register, lanes, |_| mark),
        }
    }

    /// Makes these lanes of the vector registers good, and the scalar ones.
    pub fn clear(&mut self, registers: &[Reg], lanes: u64) {
        for register in registers {
            if self.marks(*register).is_some() {
                let lanes = if register.is_vector() {
                    lanes
                } else {
                    u64::MAX
                };
                self.put(*register, lanes, |_| Mark::GOOD);
            }
        }
    }

    /// For an instruction whose registers are not known.
    pub fn forget_registers(&mut self) {
        (self.registers, self.marked) = (Vec::new(), 0);
    }

    /// The marks of the bits of one scalar register or of two, and the bits that are bad.
    fn bits(&self, source: Option<(Reg, usize)>) -> Marks {
        let mut all = GOOD;
        let registers = source
            .into_iter()
            .flat_map(|(first, words)| first.run(words));
        for (half, register) in all.chunks_mut(32).zip(registers) {
            half.copy_from_slice(&self.marks(register).unwrap_or(&GOOD)[..32]);
        }
        all
    }

    /// Gives a scalar result its marks. Those of EXEC are returned instead, as they decide branches.
    fn put_bits(&mut self, (first, words): (Reg, usize), marks: &Marks) -> Option<(usize, Mark)> {
        if first == Reg::EXEC {
            let lane = marks[..32 * words]
                .iter()
                .position(|it| it.undefined().is_bad())?;
            return Some((lane, marks[lane]));
        }
        for (register, half) in first.run(words).zip(marks.chunks(32)) {
            self.put(register, u32::MAX.into(), |bit| half[bit]);
        }
        None
    }

    /// The mark that decides whether these scalars are zero, if one does.
    pub fn of_test(&self, wave: &Wave, registers: &[Reg]) -> Mark {
        let has_good_one = |register: &Reg| {
            let marks = self.marks(*register).unwrap_or(&GOOD);
            lanes_of(wave.word_of(*register).into()).any(|bit| !marks[bit].is_bad())
        };
        let marks = registers.iter().map(|it| self.get(*it, 0).undefined());
        match registers.iter().any(has_good_one) {
            true => Mark::GOOD,
            false => marks.fold(Mark::GOOD, Mark::or),
        }
    }

    /// Follows scalar arithmetic. Gives a lane that a bad value turns on or off, with its mark.
    pub fn scalar(
        &mut self,
        wave: &Wave,
        instruction: Decoded,
        flow: &ScalarFlow,
    ) -> Option<(usize, Mark)> {
        let [a, b] = flow.sources.map(|it| self.bits(it));
        let (values, scc) = (instruction.scalar_sources(wave), self.get(Reg::SCC, 0));
        let marks: Marks = match flow.logic {
            Logic::Bitwise => std::array::from_fn(|bit| a[bit].or(b[bit])),
            Logic::Decided(deciding) => std::array::from_fn(|bit| {
                let decides = |index: usize, mark: Mark| {
                    !mark.is_bad() && (values[index] >> bit & 1 != 0) == deciding[index]
                };
                match decides(0, a[bit]) || decides(1, b[bit]) {
                    true => Mark::GOOD,
                    false => a[bit].or(b[bit]),
                }
            }),
            Logic::Select if scc.is_bad() => [scc; 64],
            Logic::Select if wave.word_of(Reg::SCC) != 0 => a,
            Logic::Select => b,
            Logic::Arithmetic => [first_bad(&a).or(first_bad(&b)).computed(); 64],
        };
        self.clear(&instruction.footprint().writes, 0);
        // Whether a mask is zero is mostly decided by its good bits, which are not known yet.
        if flow.sets_scc && marks[..32].iter().all(|it| it.undefined().is_bad()) {
            self.set((Reg::SCC, 0), marks[0].computed());
        }
        self.put_bits(flow.result?, &marks)
    }

    /// Follows words from lane to lane.
    pub fn exchange(&mut self, wave: &Wave, instruction: Decoded, computes: bool) {
        let mut results = Vec::new();
        instruction.routes(wave, &mut |to, sources| {
            // A mask that is spilled to a lane may have good bits and bad ones.
            let whole = |&(register, lane): &Word| match self.marks(register) {
                Some(marks) if !register.is_vector() && marks[..32].contains(&Mark::GOOD) => {
                    Mark::GOOD
                }
                _ => self.get(register, lane),
            };
            let mark = sources
                .iter()
                .map(whole)
                .find(|it| it.is_bad())
                .unwrap_or_default();
            results.push((to, if computes { mark.computed() } else { mark }));
        });
        for (to, mark) in results {
            if mark != self.get(to.0, to.1) || !to.0.is_vector() {
                self.set(to, mark);
            }
        }
    }

    /// Follows the operations of a vector instruction. Returns as [`Self::scalar`] does.
    pub fn vector(
        &mut self,
        wave: &Wave,
        instruction: Decoded,
        flows: &[LaneFlow],
    ) -> Option<(usize, Mark)> {
        let outcomes = flows
            .iter()
            .enumerate()
            .map(|(index, flow)| self.compute(wave, instruction, index, flow));
        let mut decided = None;
        for (flow, (lanes, [low, high])) in flows.iter().zip(Vec::from_iter(outcomes)) {
            match flow.result {
                Some((first, _)) if !first.is_vector() => self.set((first, 0), low[0]),
                // A word counts as good if either half is, as it may be all that is used.
                Some((first, _)) if flow.is_upper_part => {
                    let old = self.marks(first).copied().unwrap_or(GOOD);
                    self.put(first, lanes, |lane| {
                        merge([old[lane], low[lane]].into_iter())
                    });
                }
                Some((first, words)) => {
                    for (register, marks) in first.run(words).zip([&low, &high]) {
                        self.put(register, lanes, |lane| marks[lane]);
                    }
                }
                None => {}
            }
            let flags = std::array::from_fn(|lane| high[lane].undefined().computed());
            match flow.flag {
                Some(Reg::SCC) => self.set((Reg::SCC, 0), flags[0]),
                Some(first) => {
                    decided = decided.or(self.put_bits((first, wave.size().lanes() / 32), &flags))
                }
                None => {}
            }
        }
        decided
    }

    /// The lanes that an operation writes, and the marks of the two words of its result.
    fn compute(
        &self,
        wave: &Wave,
        instruction: Decoded,
        index: usize,
        flow: &LaneFlow,
    ) -> (u64, [Marks; 2]) {
        let operation = instruction
            .operation(index)
            .expect("each flow has its operation");
        let (lanes, permutation) = operation.lanes(wave);
        let mut sources = [[GOOD; 2]; 4];
        for (marks, source) in sources.iter_mut().zip(&flow.sources) {
            let Some(first) = source.register else {
                continue;
            };
            let of = |register: Reg| match self.marks(register) {
                _ if source.is_mask => self.bits(Some((first, 1 + usize::from(source.is_wide)))),
                Some(marks) if register.is_vector() => *marks,
                _ => [self.get(register, 0); 64],
            };
            *marks = [of(first), of(first.plus(source.is_wide.into()))];
        }
        if let Some(from) = permutation {
            sources[0] = sources[0]
                .map(|marks| from.map(|it| it.map_or(Mark::GOOD, |it| marks[usize::from(it)])));
        }
        let sources = &sources[..flow.sources.len()];
        let any = |word: usize, lane: usize| {
            sources
                .iter()
                .fold(Mark::GOOD, |mark, it| mark.or(it[word][lane]))
        };
        let is_marked = lanes & mask_where(|lane| any(0, lane).or(any(1, lane)).is_bad());
        let mut result = [GOOD; 2];
        if is_marked == 0 {
            return (lanes, result);
        }
        let values = Vec::from_iter((0..sources.len()).map(|it| operation.source(wave, it)[0]));
        // An integer that is made of an infinity is finite.
        let converts = (0..sources.len()).map(|it| operation.abnormal_source(wave, it));
        let is_converted = match flow.rule == Rule::Arithmetic && !flow.is_float {
            true => converts.fold(0, |lanes, it| lanes | it.nan | it.infinite),
            false => 0,
        };
        for lane in lanes_of(is_marked) {
            let (low, high) = (any(0, lane), any(1, lane));
            let is_zero =
                |index: usize| values[index][lane] == 0 && !sources[index][0][lane].is_bad();
            [result[0][lane], result[1][lane]] = match flow.rule {
                Rule::Mask | Rule::Product if (0..sources.len()).any(is_zero) => [Mark::GOOD; 2],
                Rule::Mask => [low; 2],
                Rule::Move => [low, high],
                Rule::Merge => {
                    let vectors = flow.sources.iter().zip(sources);
                    let vectors = vectors.filter(|(it, _)| it.register.is_some_and(Reg::is_vector));
                    [merge(vectors.map(|(_, marks)| marks[0][lane])); 2]
                }
                Rule::Select => {
                    let chosen = usize::from(values[2][lane] != 0);
                    // A function may put its own infinity in place of one that it has computed.
                    let other = Some(sources[1 - chosen][0][lane])
                        .filter(|it| it.is_not_finite() && looks_not_finite(values[chosen][lane]));
                    [sources[2][0][lane]
                        .or(sources[chosen][0][lane])
                        .or(other.unwrap_or_default()); 2]
                }
                Rule::Fixup => [sources[1][1][lane].or(sources[2][1][lane]).computed(); 2],
                _ if is_converted >> lane & 1 != 0 => [low.or(high).undefined().computed(); 2],
                _ if flow.is_float => [low.or(high).computed(); 2],
                // A 64-bit operation is often used for its lower word, with junk in the upper ones.
                Rule::Arithmetic | Rule::Product => [low.computed(), low.or(high).computed()],
            };
        }
        (lanes, result)
    }

    /// After an operation on floats: marks the results that it has made not finite.
    pub fn settle_floats(
        &mut self,
        (first, words): (Reg, usize),
        floats: Floats,
        result: Abnormal,
        mut origin: impl FnMut(usize) -> Mark,
    ) {
        let Floats { lanes, sources } = floats;
        let (is_bad, was_bad) = (result.nan | result.infinite, sources.nan | sources.infinite);
        let made = lanes & (is_bad & !was_bad | result.nan & !sources.nan);
        if made == 0 && self.marks(first).is_none() {
            return;
        }
        for lane in lanes_of(lanes) {
            let old = self.get(first, lane);
            let new = match old {
                _ if is_bad >> lane & 1 == 0 => old.undefined(),
                Mark::GOOD if made >> lane & 1 != 0 => origin(lane),
                _ => old,
            };
            if new != old {
                first
                    .run(words)
                    .for_each(|register| self.set((register, lane), new));
            }
        }
    }
}

/// What an operation on floats has started with.
#[derive(Clone, Copy, Default)]
pub struct Floats {
    lanes: u64,
    sources: Abnormal,
}

impl Floats {
    pub fn before(
        wave: &Wave,
        instruction: Decoded,
        index: usize,
        flow: &LaneFlow,
    ) -> Option<Self> {
        let operation = instruction.operation(index).filter(|_| flow.is_float)?;
        let mut sources = Abnormal::default();
        for index in usize::from(flow.rule == Rule::Fixup)..flow.sources.len() {
            let own = operation.abnormal_source(wave, index);
            (sources.nan, sources.infinite) =
                (sources.nan | own.nan, sources.infinite | own.infinite);
        }
        let lanes = operation.lanes(wave).0;
        Some(Self { lanes, sources })
    }
}

fn first_bad(marks: &Marks) -> Mark {
    marks
        .iter()
        .copied()
        .find(|it| it.is_bad())
        .unwrap_or_default()
}

/// The mark of a word that is put together from parts: undefined only if all are.
fn merge(parts: impl Iterator<Item = Mark> + Clone) -> Mark {
    let all = parts.clone().reduce(|a, b| if b.is_bad() { a } else { b });
    let not_finite = parts.into_iter().find(|it| it.is_not_finite());
    not_finite.or(all).unwrap_or_default()
}
