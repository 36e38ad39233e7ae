//! `monitor set` and `monitor show`.

use clap::builder::RangedU64ValueParser;
use clap::{Subcommand, ValueEnum};
use wavestub_kfd::TrapMask;

use super::Printed;
use crate::debuggee::Process;
use crate::view::listing::{Listing, MOST_LISTED};

#[derive(Subcommand)]
pub(super) enum Setting {
    /// Stop waves right after a faulting or watched memory access
    PreciseMemory { state: Switch },
    /// Stop waves right after an arithmetic exception
    PreciseAlu { state: Switch },
    /// Choose the arithmetic exceptions that stop a wave; `invalid` catches the first NaN
    ArithmeticTraps {
        #[arg(required = true, value_delimiter = ',')]
        exceptions: Vec<Trap>,
    },
    /// Keep source steps on the focus lane's side of a branch
    FollowLane { state: Switch },
    /// Move a stepped wave before the other threads that the client resumes with it
    StepAlone { state: Switch },
    /// Choose how many waves the client is shown as threads
    MaxWaves {
        #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=MOST_LISTED))]
        count: usize,
    },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Switch {
    On,
    Off,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Trap {
    Invalid,
    Denormal,
    DivideByZero,
    Overflow,
    Underflow,
    Inexact,
    IntegerDivide,
    None,
}

impl Trap {
    fn mask(&self) -> TrapMask {
        match self {
            Self::Invalid => TrapMask::FP_INVALID,
            Self::Denormal => TrapMask::FP_INPUT_DENORMAL,
            Self::DivideByZero => TrapMask::FP_DIVIDE_BY_ZERO,
            Self::Overflow => TrapMask::FP_OVERFLOW,
            Self::Underflow => TrapMask::FP_UNDERFLOW,
            Self::Inexact => TrapMask::FP_INEXACT,
            Self::IntegerDivide => TrapMask::INT_DIVIDE_BY_ZERO,
            Self::None => TrapMask::empty(),
        }
    }
}

impl Setting {
    pub(super) fn apply(self, process: &mut Process, listing: &mut Listing) -> Printed {
        let mut remark = None;
        match self {
            Self::PreciseMemory { state } => process.set_precise_memory(state == Switch::On)?,
            Self::PreciseAlu { state } => process.set_precise_alu(state == Switch::On)?,
            Self::ArithmeticTraps { exceptions } => {
                remark =
                    process.set_arithmetic_traps(exceptions.iter().map(Trap::mask).collect())?;
            }
            Self::FollowLane { state } => process.settings.follow_lane = state == Switch::On,
            Self::StepAlone { state } => process.settings.step_alone = state == Switch::On,
            Self::MaxWaves { count } => {
                listing.limit = count;
                listing.refresh(process);
            }
        }
        Ok(remark.map(|text| text + "\n").unwrap_or_default())
    }
}

pub(super) fn show(process: &Process, listing: &Listing) -> String {
    let settings = &process.settings;
    let state = |on| if on { "on" } else { "off" };
    let chosen = Trap::value_variants()
        .iter()
        .filter(|trap| settings.arithmetic_traps.intersects(trap.mask()));
    let traps: Vec<_> = chosen
        .filter_map(|trap| Some(trap.to_possible_value()?.get_name().to_owned()))
        .collect();
    let rows = [
        ("precise-memory", state(settings.precise_memory)),
        ("precise-alu", state(settings.precise_alu)),
        (
            "arithmetic-traps",
            &if traps.is_empty() {
                "none".into()
            } else {
                traps.join(",")
            },
        ),
        ("follow-lane", state(settings.follow_lane)),
        ("step-alone", state(settings.step_alone)),
        ("max-waves", &listing.limit.to_string()),
    ];
    rows.map(|(name, value)| format!("{name:<17} {value}\n"))
        .concat()
}
