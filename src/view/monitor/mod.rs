//! Monitor commands: what the protocol has no packet for, in a form that any client can send.

mod info;
mod set;

use std::error::Error;
use std::rc::Rc;

use clap::{Parser, Subcommand};

use super::{View, thread_number};
use crate::debuggee::{Autostep, Process, SourceBreakpoint, Thread, ThreadId};
use crate::gpu::{Wave, WaveId};
use crate::symbols::SourcePlace;
use crate::symbols::value::Expression;

/// The longest command that is read.
const LONGEST_COMMAND: usize = 4096;

type Printed = Result<String, Box<dyn Error>>;

#[derive(Parser)]
#[command(name = "monitor", no_binary_name = true, disable_help_flag = true, about = None)]
enum Command {
    /// Stop waves at a place, in the first lane where a C-like condition holds
    #[command(override_usage = "monitor break FILE:LINE|FUNCTION [if CONDITION]")]
    Break {
        #[arg(required = true, allow_hyphen_values = true, hide = true)]
        words: Vec<String>,
    },
    /// Delete one monitor breakpoint, or all of them
    Delete { number: Option<usize> },
    /// Evaluate a C-like expression in the selected wave's innermost frame and focus lane
    Print {
        #[arg(required = true, allow_hyphen_values = true)]
        expression: Vec<String>,
    },
    /// Step waves inside the daemon, so that their faults and watch hits are exact on any GPU
    #[command(override_usage = "monitor autostep KERNEL|FILE:LINE|0xSTART-0xEND|off")]
    Autostep {
        #[arg(hide = true)]
        place: String,
    },
    /// Write a core file on the node, with the host threads, the waves and their code objects
    Core {
        #[arg(required = true)]
        file: Vec<String>,
    },
    /// Add a wave to the client's thread list
    List { wave: u64 },
    /// Describe waves, lanes or breakpoints
    #[command(subcommand)]
    Info(Topic),
    /// Change a setting
    #[command(subcommand)]
    Set(set::Setting),
    /// Show the settings
    Show,
}

#[derive(Subcommand)]
enum Topic {
    /// Every wave, listed to the client or not, folded by place
    Waves,
    /// The lanes of the selected wave
    Lanes,
    /// The monitor breakpoints
    Breakpoints,
}

impl View<'_> {
    /// Runs a command for the selected thread, and returns what to print.
    pub fn monitor(&mut self, id: ThreadId, line: &str) -> String {
        if line.len() > LONGEST_COMMAND {
            return format!("error: a command may have at most {LONGEST_COMMAND} bytes\n");
        }
        match Command::try_parse_from(line.split_whitespace()) {
            Ok(command) => self
                .run_command(id, command, line)
                .unwrap_or_else(|error| format!("error: {error}\n")),
            Err(usage) => usage.to_string(),
        }
    }

    fn run_command(&mut self, id: ThreadId, command: Command, line: &str) -> Printed {
        let (process, shown) = self.parts(id.pid)?;
        let argument = line
            .trim()
            .split_once(char::is_whitespace)
            .map_or("", |(_, rest)| rest.trim());
        match command {
            Command::Break { .. } => add_breakpoint(process, argument),
            Command::Delete {
                number: Some(number),
            } if !process.delete_source_breakpoint(number) => {
                Err(format!("there is no monitor breakpoint {number}").into())
            }
            Command::Delete { number: Some(_) } => Ok(String::new()),
            Command::Delete { number: None } => {
                process.delete_source_breakpoints();
                Ok(String::new())
            }
            Command::Print { .. } => {
                let wave = selected_wave(process, id)?;
                let value = process.evaluate(
                    &Expression::parse(argument)?,
                    wave.id(),
                    process.focus(wave),
                )?;
                Ok(format!("{value}\n"))
            }
            Command::Autostep { place } => autostep(process, &place),
            Command::Core { .. } => {
                process.write_core(argument.as_ref())?;
                Ok(format!("wrote {argument}\n"))
            }
            Command::List { wave } => {
                shown.listing.want(process.wave(WaveId(wave))?.id());
                shown.listing.refresh(process);
                let number = thread_number(Thread::Wave(WaveId(wave)));
                Ok(format!(
                    "wave {wave} is listed as thread id {number}; lldb shows it from the next stop\n"
                ))
            }
            Command::Info(Topic::Waves) => Ok(info::waves(process, &shown.listing)),
            Command::Info(Topic::Lanes) => Ok(info::lanes(process, selected_wave(process, id)?)),
            Command::Info(Topic::Breakpoints) => Ok(info::breakpoints(process)),
            Command::Set(setting) => setting.apply(process, &mut shown.listing),
            Command::Show => Ok(set::show(process, &shown.listing)),
        }
    }
}

fn selected_wave(process: &Process, id: ThreadId) -> Result<&Wave, Box<dyn Error>> {
    Ok(process.wave(
        id.thread
            .wave()
            .ok_or("the selected thread is not a wave")?,
    )?)
}

fn add_breakpoint(process: &mut Process, text: &str) -> Printed {
    process.gpu()?;
    let (place, condition) = match text.split_once(" if ") {
        Some((place, condition)) => (place, Some(Rc::new(Expression::parse(condition)?) as _)),
        None if text.ends_with(" if") => return Err("expected a condition after `if`".into()),
        None => (text, None),
    };
    let place = place.trim().parse()?;
    let number = process.add_source_breakpoint(SourceBreakpoint {
        place,
        condition,
        text: text.to_owned(),
    });
    let planted = process
        .source_breakpoints()
        .find(|(other, ..)| *other == number)
        .map_or(0, |(.., count)| count);
    Ok(info::breakpoint_line(number, text, planted))
}

fn autostep(process: &mut Process, place: &str) -> Printed {
    if place == "off" {
        process.clear_autosteps()?;
        return Ok("waves run freely\n".into());
    }
    let address = |text: &str| u64::from_str_radix(text.strip_prefix("0x")?, 16).ok();
    let (autostep, extent) = match place
        .split_once('-')
        .and_then(|(start, end)| Some(address(start)?..address(end)?))
    {
        Some(range) => (Autostep::Range(range), format!("within {place}")),
        None => (
            Autostep::From(place.parse::<SourcePlace>()?),
            format!("from {place} to their end"),
        ),
    };
    process.add_autostep(autostep)?;
    Ok(format!(
        "waves are stepped {extent}, which is slow but exact\n"
    ))
}
