//! What the checkers find.

use foldhash::HashMap;
use wavestub_isa::Access;
use wavestub_isa::footprint::Reg;

use crate::Tools;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    OutOfBounds,
    UseAfterFree,
    HostPointer,
    VariableOverrun,
    LdsOverrun,
    StackOverrun,
    MisalignedAtomic,
    Leak,
    Race,
    /// A race whose write changes nothing.
    SameValueRace,
    Uninitialised,
    BarrierMismatch,
    DivergentBarrier,
    Deadlock,
    MissingWait,
    NotFinite,
}

impl Kind {
    pub const ALL: [Self; 16] = [
        Self::OutOfBounds,
        Self::UseAfterFree,
        Self::HostPointer,
        Self::VariableOverrun,
        Self::LdsOverrun,
        Self::StackOverrun,
        Self::MisalignedAtomic,
        Self::Leak,
        Self::Race,
        Self::SameValueRace,
        Self::Uninitialised,
        Self::BarrierMismatch,
        Self::DivergentBarrier,
        Self::Deadlock,
        Self::MissingWait,
        Self::NotFinite,
    ];

    /// What users and their scripts call it, and the tool that finds it.
    pub fn name_and_tool(self) -> (&'static str, Tools) {
        match self {
            Self::OutOfBounds => ("out-of-bounds", Tools::MEMCHECK),
            Self::UseAfterFree => ("use-after-free", Tools::MEMCHECK),
            Self::HostPointer => ("host-pointer", Tools::MEMCHECK),
            Self::VariableOverrun => ("variable-overrun", Tools::MEMCHECK),
            Self::LdsOverrun => ("lds-overrun", Tools::MEMCHECK),
            Self::StackOverrun => ("stack-overrun", Tools::MEMCHECK),
            Self::MisalignedAtomic => ("misaligned-atomic", Tools::MEMCHECK),
            Self::Leak => ("leak", Tools::MEMCHECK),
            Self::Race => ("race", Tools::RACECHECK),
            Self::SameValueRace => ("same-value-race", Tools::RACECHECK),
            Self::Uninitialised => ("uninitialised", Tools::INITCHECK),
            Self::BarrierMismatch => ("barrier-mismatch", Tools::SYNCCHECK),
            Self::DivergentBarrier => ("divergent-barrier", Tools::SYNCCHECK),
            Self::Deadlock => ("deadlock", Tools::SYNCCHECK),
            Self::MissingWait => ("missing-wait", Tools::WAITCHECK),
            Self::NotFinite => ("not-finite", Tools::NANCHECK),
        }
    }

    /// Whether it is too slight to count as a finding.
    pub fn is_warning(self) -> bool {
        self == Self::SameValueRace
    }

    pub fn is_race(self) -> bool {
        matches!(self, Self::Race | Self::SameValueRace)
    }
}

/// A wave just before an instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub workgroup: [u32; 3],
    /// Its position in the workgroup.
    pub wave: u32,
    /// Nothing, if the instruction is the whole wave's.
    pub lane: Option<u8>,
    pub pc: u64,
    /// How many instructions it has run.
    pub executed: u64,
    pub callers: Callers,
}

/// The lower halves of the innermost return addresses, as far as they are known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Callers(pub(crate) [u32; 4]);

impl Place {
    /// An address in its instruction, and then in each of the calls that led there.
    pub fn sites(self) -> impl Iterator<Item = u64> {
        let known = self.callers.0.into_iter().take_while(|it| *it != 0);
        let call = move |low: u32| {
            self.pc
                .wrapping_add_signed(i64::from(low.wrapping_sub(self.pc as u32) as i32) - 1)
        };
        [self.pc].into_iter().chain(known.map(call))
    }

    pub(crate) fn in_lane(self, lane: usize) -> Self {
        Self {
            lane: Some(lane as u8),
            ..self
        }
    }

    /// In the first of these lanes.
    pub(crate) fn in_first(self, lanes: u64) -> Self {
        Self {
            lane: (lanes != 0).then_some(lanes.trailing_zeros() as u8),
            ..self
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Global,
    Lds,
    Private,
}

/// One lane's access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Touch {
    pub access: Access,
    pub space: Space,
    pub address: u64,
    pub bytes: u32,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub kind: Kind,
    pub place: Place,
    pub touch: Option<Touch>,
    /// The second place: a race's earlier access, a value's use, the other barrier, or the load.
    pub other: Option<Place>,
    /// For a race, what that access was.
    pub other_access: Option<Access>,
    /// The start of the variable that was overrun.
    pub variable: Option<u64>,
    /// The register that was not waited for.
    pub register: Option<Reg>,
    /// How many times it has happened.
    pub count: u64,
}

impl Finding {
    pub(crate) fn new(kind: Kind, place: Place, touch: Option<Touch>) -> Self {
        Self {
            kind,
            place,
            touch,
            other: None,
            other_access: None,
            variable: None,
            register: None,
            count: 1,
        }
    }

    pub(crate) fn with(self, other: Place) -> Self {
        Self {
            other: Some(other),
            ..self
        }
    }

    /// The places that tell it from another of its kind.
    pub fn places(&self) -> [Place; 2] {
        let is_pair = self.kind.is_race() || self.kind == Kind::BarrierMismatch;
        [
            self.place,
            self.other.filter(|_| is_pair).unwrap_or(self.place),
        ]
    }

    /// Their instructions, the lower first.
    fn instructions(&self) -> [u64; 2] {
        let [own, other] = self.places().map(|it| it.pc);
        [own.min(other), own.max(other)]
    }

    fn order(&self) -> impl Ord + use<> {
        let ([x, y, z], place) = (self.place.workgroup, self.place);
        ([z, y, x], place.executed, place.wave, self.kind, place.pc)
    }
}

/// The first of each kind of finding at each instruction, with a count.
#[derive(Default)]
pub struct Findings(HashMap<(Kind, [u64; 2], Callers), Finding>);

impl Findings {
    #[inline(never)]
    pub fn add(&mut self, finding: Finding) {
        let key = (finding.kind, finding.instructions(), finding.place.callers);
        let Some(first) = self.0.get_mut(&key) else {
            self.0.insert(key, finding);
            return;
        };
        let count = first.count + finding.count;
        if finding.place.workgroup != first.place.workgroup && finding.order() < first.order() {
            *first = finding;
        }
        first.count = count;
    }

    pub fn absorb(&mut self, other: Self) {
        other.0.into_values().for_each(|finding| self.add(finding));
    }

    /// Those of these tools, in order.
    pub fn finish(self, tools: Tools) -> Vec<Finding> {
        let is_wanted = |it: &Finding| tools.contains(it.kind.name_and_tool().1);
        let mut all = Vec::from_iter(self.0.into_values().filter(is_wanted));
        // A read that has overtaken its write finds nothing written, and a race says why.
        let races = all.iter().filter(|it| it.kind == Kind::Race);
        let racing = Vec::from_iter(races.map(Finding::instructions));
        all.retain(|it| match it.kind {
            Kind::Uninitialised => !racing.as_flattened().contains(&it.place.pc),
            Kind::SameValueRace => !racing.contains(&it.instructions()),
            _ => true,
        });
        all.sort_by_key(Finding::order);
        all
    }
}
