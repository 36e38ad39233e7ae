//! Monitor commands: what the protocol has no packet for, in a form that any client can send.

mod disassemble;
mod filter;
mod focus;
mod info;
mod points;
mod set;
mod table;
mod values;
mod words;

use std::error::Error;

use clap::{Parser, Subcommand};
use serde_json::{Value, json};

pub(super) use filter::Filter;

use super::{Cause, Client, Report, Shown, View, thread_number};
use crate::debuggee::{Process, Thread, ThreadId};
use crate::gpu::{Wave, WaveId};
use crate::host::Placement;

/// The longest command that is read.
const LONGEST_COMMAND: usize = 4096;

type Outcome<T = Reply> = Result<T, Box<dyn Error>>;

/// What a command prints.
enum Reply {
    Text(String),
    Json(Value),
}

#[derive(Parser)]
#[command(name = "monitor", no_binary_name = true, about = None, long_about = None)]
struct Line {
    #[command(subcommand)]
    command: Command,
    /// Answer with one line of JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// List GPUs, queues, dispatches, workgroups, waves, lanes and more
    #[command(subcommand)]
    Info(info::Topic),
    /// Show the wave and lane in focus, or move to another
    Focus(Box<focus::Target>),
    /// Evaluate a C-like expression in the focus lane's innermost frame
    Print(Words),
    /// Evaluate a C-like expression in every lane of the wave in focus
    Lanes(Words),
    /// Show amdgcn instructions, with their source lines
    Disassemble(disassemble::Extent),
    /// Stop waves at a place, in the first lane where a C-like condition holds
    #[command(override_usage = "monitor break FILE:LINE|FUNCTION [if CONDITION]")]
    Break(Words),
    /// Stop the first wave of each launch of a kernel
    BreakOnLaunch {
        /// The kernel's name, with * and ? as wildcards [default: all but the runtime's own]
        kernel: Option<String>,
    },
    /// Delete one monitor breakpoint, or all of them
    Delete { number: Option<usize> },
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
    /// Change a setting
    #[command(subcommand)]
    Set(set::Setting),
    /// Show the settings
    Show,
    /// End the daemon: detach from attached processes, and kill launched ones
    Exit,
    /// List the words that can follow these, for a client's completion
    #[command(hide = true, disable_help_flag = true)]
    Complete {
        #[arg(allow_hyphen_values = true)]
        words: Vec<String>,
    },
}

/// The rest of the line, which its command reads as typed.
#[derive(clap::Args)]
struct Words {
    #[arg(required = true, allow_hyphen_values = true)]
    text: Vec<String>,
}

/// What monitor commands remember for one client.
#[derive(Default)]
pub(super) struct State {
    /// The thread that the user has chosen since the last stop.
    chosen: Option<ThreadId>,
    /// A wave that lldb will know only once it is told of a stop.
    visit: Option<ThreadId>,
    /// The arguments of `set list-filter`, as they were typed.
    list_filter: String,
    disassembly: disassemble::Cache,
    wants_exit: bool,
}

/// What one command works on.
struct Context<'a> {
    process: &'a mut Process,
    shown: &'a mut Shown,
    state: &'a mut State,
    client: Client,
    /// The thread in focus.
    thread: Thread,
    json: bool,
}

impl Context<'_> {
    fn wave(&self) -> Outcome<&Wave> {
        let id = self.thread.wave().ok_or(
            "no wave is in focus; stop in a kernel, or choose one with `monitor focus wave N`",
        )?;
        Ok(self.process.wave(id)?)
    }

    fn run(&mut self, command: Command, rest: &str) -> Outcome {
        let text = match command {
            Command::Info(topic) => return self.info(topic),
            Command::Focus(target) => return self.focus(&target),
            Command::Print(_) => return self.print(rest),
            Command::Lanes(_) => return self.print_lanes(rest),
            Command::Disassemble(extent) => return self.disassemble(&extent),
            Command::Break(_) => return self.add_breakpoint(rest),
            Command::BreakOnLaunch { kernel } => return self.break_on_launch(kernel),
            Command::Show => return Ok(self.show()),
            Command::Set(setting) => self.set(setting, rest)?,
            Command::Delete { number } => self.delete(number)?,
            Command::Autostep { place } => self.autostep(&place)?,
            Command::Core { .. } => {
                let path = Placement::of(self.process.pid()).expand(rest)?;
                self.process.write_core(path.as_ref())?;
                format!("wrote {path}\n")
            }
            Command::List { wave } => {
                self.list(self.process.wave(WaveId(wave))?.id());
                let number = thread_number(Thread::Wave(WaveId(wave)));
                let when = match self.client {
                    Client::Gdb => "",
                    Client::Lldb => "; lldb shows it from the next stop",
                };
                format!("wave {wave} is listed as thread id {number}{when}\n")
            }
            Command::Exit => String::new(),
            Command::Complete { words } => words::completions(&words).join("\n") + "\n",
        };
        Ok(Reply::Text(text))
    }

    fn list(&mut self, wave: WaveId) {
        self.shown.listing.want(wave);
        self.shown.listing.refresh(self.process);
    }
}

impl View<'_> {
    /// Runs a command, and returns what to print. `id` is the thread that the client last read.
    pub fn monitor(&mut self, id: Option<ThreadId>, line: &str) -> String {
        let (line, json) = words::take_json_flag(line);
        let text = match (self.run_line(id, &line, json), json) {
            (Ok(Reply::Text(text)), false) => text,
            (Ok(Reply::Text(text)), true) => format!("{}\n", json!({"message": text.trim_end()})),
            (Ok(Reply::Json(value)), _) => format!("{value}\n"),
            (Err(error), false) => format!("error: {}\n", error.to_string().trim_end()),
            (Err(error), true) => format!("{}\n", json!({"error": error.to_string().trim_end()})),
        };
        // Names and source lines come from the debuggee, and must not steer the user's terminal.
        text.replace(|letter: char| letter.is_control() && letter != '\n', "?")
    }

    fn run_line(&mut self, id: Option<ThreadId>, line: &str, json: bool) -> Outcome {
        if line.len() > LONGEST_COMMAND {
            return Err(format!("a command may have at most {LONGEST_COMMAND} bytes").into());
        }
        let command = match Line::try_parse_from(words::split(line)) {
            Ok(line) => line.command,
            Err(usage) => {
                let text = usage.to_string();
                return match text.strip_prefix("error: ") {
                    Some(error) => Err(error.into()),
                    None => Ok(Reply::Text(text)),
                };
            }
        };
        if let Command::Exit = command {
            self.monitor.wants_exit = true;
            return Ok(Reply::Text(String::new()));
        }
        if let Command::Set(set::Setting::Debug { state }) = command {
            return Ok(Reply::Text(set::set_debug(state)));
        }
        let id = id.ok_or("there is no process; run one, or attach to one")?;
        // gdb reads other threads for `info threads`, and lldb never says which it has selected.
        let meant = (self.monitor.chosen).or_else(|| Some(self.current_stop()?.id));
        let id = meant
            .filter(|meant| meant.pid == id.pid && self.is_alive(*meant))
            .unwrap_or(id);
        let rest = line.trim().split_once(char::is_whitespace);
        let is_setting = matches!(command, Command::Set(_));
        let (mut state, client) = (std::mem::take(&mut self.monitor), self.client);
        let reply = self.parts(id.pid).map(|(process, shown)| {
            let mut context = Context {
                process,
                shown,
                state: &mut state,
                client,
                thread: id.thread,
                json,
            };
            context.run(command, rest.map_or("", |(_, rest)| rest.trim()))
        });
        self.monitor = state;
        // A setting also holds for the programs that come later.
        if is_setting && let Ok((process, shown)) = self.parts(id.pid) {
            let kept = (process.options(), shown.listing.selection.clone());
            (self.debuggee.options, self.selection) = kept;
        }
        reply?
    }

    /// Whether the user has said `monitor exit`.
    pub fn wants_exit(&self) -> bool {
        self.monitor.wants_exit
    }

    /// The user has selected this thread in the client.
    pub fn note_selection(&mut self, id: ThreadId) {
        self.monitor.chosen = Some(id);
    }

    /// At a resume: the stop that only takes lldb to the wave in focus, if it is owed one.
    pub(super) fn visit(&mut self) -> Option<Report> {
        self.monitor.chosen = None;
        let id = self.monitor.visit.take().filter(|id| self.is_alive(*id))?;
        let place = self.debuggee.process(id.pid).ok()?.whereabouts(id.thread);
        Some(Report {
            text: Some(format!("focus{place}")),
            ..Report::new(id, Cause::Pause)
        })
    }
}
