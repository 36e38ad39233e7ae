//! `monitor set` and `monitor show`.

use clap::builder::RangedU64ValueParser;
use clap::{Subcommand, ValueEnum};
use serde_json::{Map, Value, json};
use wavestub_kfd::TrapMask;

use super::table::aligned;
use super::{Context, MOST_LISTED, Outcome, Reply};
use crate::debuggee::OnHipError;
use crate::inspect::Filter;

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
    /// Make late faults and watch hits exact, by replaying their waves
    Replay { state: Switch },
    /// Keep the memory that each dispatch starts with, to replay kernels that overwrite their input
    Record { state: Switch },
    /// Check each launch as `wavestub check` does, and stop at what is found
    Check { state: Switch },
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
pub enum Trap {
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
    pub fn mask(&self) -> TrapMask {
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
        let process = &mut *self.process;
        let on = |state| state == Switch::On;
        let mut options = process.options();
        match setting {
            Setting::PreciseMemory { state } => options.precise_memory = on(state),
            Setting::PreciseAlu { state } => options.precise_alu = on(state),
            Setting::LdsRange { state } => options.lds_range = on(state),
            Setting::ArithmeticTraps { exceptions } => {
                options.arithmetic_traps = exceptions.iter().map(Trap::mask).collect();
            }
            Setting::FollowLane { state } => options.follow_lane = on(state),
            Setting::StepAlone { state } => options.step_alone = on(state),
            Setting::MaxWaves { count } => self.client.set_max_waves(process, count),
            Setting::ListFilter(filter) => {
                self.client.set_filter(process, *filter, self.thread.wave());
                let words = Vec::from_iter(text.split_whitespace().skip(1));
                self.state.list_filter = words.join(" ");
            }
            Setting::KernelEvents { state } => options.kernel_events = on(state),
            Setting::HipErrors { action } => options.hip_errors = action,
            Setting::Debug { state } => return Ok(set_debug(state)),
            Setting::Replay { state } => options.replay = on(state),
            Setting::Record { state } => options.record = on(state),
            Setting::Check { state } => options.check = on(state),
            Setting::HoldNewWaves { state } => options.hold_new_waves = on(state),
        }
        let remark = process.set_options(options)?;
        Ok(remark.map(|text| text + "\n").unwrap_or_default())
    }

    pub(super) fn show(&self) -> Reply {
        let options = self.process.options();
        let traps = Trap::value_variants().iter().copied();
        let traps = traps.filter(|trap| options.arithmetic_traps.intersects(trap.mask()));
        let traps = Vec::from_iter(traps.filter_map(name)).join(",");
        let rows = [
            ("precise-memory", json!(options.precise_memory)),
            ("precise-alu", json!(options.precise_alu)),
            ("lds-range", json!(options.lds_range)),
            ("arithmetic-traps", json!(traps)),
            ("follow-lane", json!(options.follow_lane)),
            ("step-alone", json!(options.step_alone)),
            ("max-waves", json!(self.client.max_waves())),
            ("list-filter", json!(self.state.list_filter)),
            ("kernel-events", json!(options.kernel_events)),
            ("hip-errors", json!(name(options.hip_errors))),
            ("hold-new-waves", json!(options.hold_new_waves)),
            ("replay", json!(options.replay)),
            ("record", json!(options.record)),
            ("check", json!(options.check)),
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
