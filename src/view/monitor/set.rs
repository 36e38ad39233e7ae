//! `monitor set` and `monitor show`.

use clap::builder::RangedU64ValueParser;
use clap::{Subcommand, ValueEnum};
use serde_json::{Map, Value, json};
use wavestub_kfd::TrapMask;

use super::table::aligned;
use super::{Context, Filter, Outcome, Reply};
use crate::debuggee::OnHipError;
use crate::view::listing::MOST_LISTED;

#[derive(Subcommand)]
pub(super) enum Setting {
    /// Stop waves right after a faulting or watched memory access
    PreciseMemory { state: Switch },
    /// Stop waves right after an arithmetic exception
    PreciseAlu { state: Switch },
    /// Stop waves that access LDS beyond their workgroup's, on gfx1250
    LdsRange { state: Switch },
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
    /// Choose which waves the client is shown as threads; with no filter, any
    ListFilter(Box<Filter>),
    /// Print the start and the end of each kernel
    KernelEvents { state: Switch },
    /// Choose what happens when a HIP call returns an error
    HipErrors { action: OnHipError },
    /// Keep the waves that start from now on at their first instruction
    HoldNewWaves { state: Switch },
    /// Trace packets and driver calls on the daemon's standard error
    #[command(alias = "remote-debug")]
    Debug { state: Switch },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Switch {
    #[value(alias = "1")]
    On,
    #[value(alias = "0")]
    Off,
}

/// Needs no process.
pub(super) fn set_debug(state: Switch) -> String {
    let (level, word) = match state {
        Switch::On => (log::LevelFilter::Debug, "enabled"),
        Switch::Off => (log::LevelFilter::Warn, "disabled"),
    };
    log::set_max_level(level);
    format!("Debug output {word}.\n")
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

fn name(value: impl ValueEnum) -> Option<String> {
    Some(value.to_possible_value()?.get_name().to_owned())
}

impl Context<'_> {
    /// Applies a setting, which was typed as `text`, and gives any remark on it.
    pub(super) fn set(&mut self, setting: Setting, text: &str) -> Outcome<String> {
        let (process, listing) = (&mut *self.process, &mut self.shown.listing);
        let on = |state| state == Switch::On;
        let mut remark = None;
        match setting {
            Setting::PreciseMemory { state } => process.set_precise_memory(on(state))?,
            Setting::LdsRange { state } => process.set_lds_range(on(state))?,
            Setting::PreciseAlu { state } => process.set_precise_alu(on(state))?,
            Setting::ArithmeticTraps { exceptions } => {
                let traps = exceptions.iter().map(Trap::mask).collect();
                remark = process.set_arithmetic_traps(traps)?;
            }
            Setting::FollowLane { state } => process.settings.follow_lane = on(state),
            Setting::StepAlone { state } => process.settings.step_alone = on(state),
            Setting::MaxWaves { count } => {
                listing.limit = count;
                listing.refresh(process);
            }
            Setting::ListFilter(filter) => {
                listing.set_filter(*filter, self.thread.wave());
                listing.refresh(process);
                let words = Vec::from_iter(text.split_whitespace().skip(1));
                self.state.list_filter = words.join(" ");
            }
            Setting::KernelEvents { state } => process.set_kernel_events(on(state))?,
            Setting::HipErrors { action } => process.set_on_hip_error(action)?,
            Setting::Debug { state } => return Ok(set_debug(state)),
            Setting::HoldNewWaves { state } => process.hold_new_waves(on(state))?,
        }
        Ok(remark.map(|text| text + "\n").unwrap_or_default())
    }

    pub(super) fn show(&self) -> Reply {
        let (process, settings) = (&*self.process, &self.process.settings);
        let traps = Trap::value_variants().iter().copied();
        let traps = traps.filter(|trap| settings.arithmetic_traps.intersects(trap.mask()));
        let traps = Vec::from_iter(traps.filter_map(name)).join(",");
        let rows = [
            ("precise-memory", json!(settings.precise_memory)),
            ("precise-alu", json!(settings.precise_alu)),
            ("lds-range", json!(settings.lds_range)),
            ("arithmetic-traps", json!(traps)),
            ("follow-lane", json!(settings.follow_lane)),
            ("step-alone", json!(settings.step_alone)),
            ("max-waves", json!(self.shown.listing.limit)),
            ("list-filter", json!(self.state.list_filter)),
            ("kernel-events", json!(process.kernel_events())),
            ("hip-errors", json!(name(process.on_hip_error()))),
            ("hold-new-waves", json!(process.holds_new_waves())),
        ];
        if self.json {
            let fields = rows.map(|(name, value)| (name.to_owned(), value));
            return Reply::Json(Map::from_iter(fields).into());
        }
        let text = |value| match value {
            Value::Bool(on) => if on { "on" } else { "off" }.into(),
            Value::String(text) if text.is_empty() => "none".into(),
            Value::String(text) => text,
            other => other.to_string(),
        };
        Reply::Text(aligned(
            &rows.map(|(name, value)| vec![name.into(), text(value)]),
        ))
    }
}
