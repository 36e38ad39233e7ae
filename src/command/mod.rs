//! Monitor commands: what the protocol has no packet for, in a form that any client can send.
//!
//! This is their grammar and their tables. The answers come from `inspect`.

mod buffers;
mod disassemble;
mod focus;
mod info;
mod past;
mod points;
mod set;
mod table;
mod values;
mod words;

use std::error::Error;

use clap::{Parser, Subcommand};
use serde::Serialize;
use serde_json::{Value, json};

pub use set::Trap;

use crate::debuggee::{Process, Thread};
use crate::gpu::{Lane, Wave, WaveId};
use crate::host::Placement;
use crate::inspect::{self, Disassembler, Extent, Filter, Inspector, WorkItem};
use crate::symbols::Catalog;

/// The longest command that is read.
const LONGEST_COMMAND: usize = 4096;
/// With this many, `info threads` takes seconds.
const MOST_LISTED: u64 = 4096;

type Outcome<T = Reply> = Result<T, Box<dyn Error>>;

/// What commands need of the client that sends them.
pub trait Client {
    /// The waves that it is shown as threads, in order.
    fn listed(&self) -> Vec<WaveId>;

    /// Its id for a wave's thread.
    fn thread_id(&self, wave: WaveId) -> u64;

    /// Adds a wave to its threads. Returns whether it sees that only at the next stop.
    fn list(&mut self, process: &Process, wave: WaveId) -> bool;

    fn max_waves(&self) -> usize;

    fn set_max_waves(&mut self, process: &Process, count: usize);

    /// Starts its list afresh, keeping the wave that it is in.
    fn set_filter(&mut self, process: &Process, filter: Filter, current: Option<WaveId>);

    /// Makes a wave the one that later commands mean. `from` is the thread that they meant so far.
    fn follow_focus(
        &mut self,
        process: &Process,
        from: Thread,
        wave: WaveId,
        lane: Lane,
    ) -> Directions;

    /// The code that the program bundles and has yet to load.
    fn unloaded_code(&self) -> &Catalog;
}

/// What the user must do to take the client to a new focus.
#[derive(Default)]
pub struct Directions {
    pub text: String,
    /// Whether that is to resume, which then stops at once.
    pub needs_stop: bool,
}

/// What a command prints.
enum Reply {
    Text(String),
    Json(Value),
}

impl Reply {
    fn json(answer: impl Serialize) -> Self {
        Self::Json(json!(answer))
    }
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
    Focus(Box<WorkItem>),
    /// Evaluate a C-like expression in the focus lane, or in a host thread
    #[command(override_usage = "monitor print [--frame N] EXPRESSION")]
    Print(Words),
    /// Evaluate a C-like expression in every lane of the wave in focus
    #[command(override_usage = "monitor lanes [--frame N] EXPRESSION")]
    Lanes(Words),
    /// Give a buffer's least, greatest and mean, and count its NaNs and infinities
    #[command(override_usage = "monitor stats [--frame N] POINTER COUNT")]
    Stats(Words),
    /// Write a buffer to a file on the node, for NumPy
    #[command(override_usage = "monitor save [--frame N] FILE.npy POINTER SHAPE")]
    Save(Words),
    /// List the values that a local variable has had in the focus lane, with their lines
    History { name: String },
    /// Say whose memory an address is [default: the one at which the wave in focus has faulted]
    #[command(override_usage = "monitor whose [ADDRESS|EXPRESSION]")]
    Whose {
        #[arg(hide = true, allow_hyphen_values = true)]
        text: Vec<String>,
    },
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
        /// How much to keep
        #[arg(long, value_name = "SCOPE", default_value = "all")]
        core_scope: Extent,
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
pub struct State {
    /// The arguments of `set list-filter`, as they were typed.
    list_filter: String,
    disassembler: Disassembler,
    wants_exit: bool,
}

/// The process that a command is for, and the thread in focus.
pub struct Subject<'a> {
    pub process: &'a mut Process,
    pub thread: Thread,
    pub client: &'a mut dyn Client,
}

/// What one command works on.
struct Context<'a> {
    process: &'a mut Process,
    client: &'a mut dyn Client,
    state: &'a mut State,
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

    fn inspector(&self) -> Inspector<'_> {
        Inspector::new(self.process).focused_on(self.thread.wave())
    }

    fn run(&mut self, command: Command, rest: &str) -> Outcome {
        let text = match command {
            Command::Info(topic) => return self.info(topic),
            Command::Focus(target) => return self.focus(&target),
            Command::Print(_) => return self.print(rest),
            Command::Lanes(_) => return self.print_lanes(rest),
            Command::Stats(_) => return self.statistics(rest),
            Command::Save(_) => return self.save(rest),
            Command::History { name } => return self.history(&name),
            Command::Whose { .. } => return self.whose(rest),
            Command::Disassemble(extent) => return self.disassemble(&extent),
            Command::Break(_) => return self.add_breakpoint(rest),
            Command::BreakOnLaunch { kernel } => return self.break_on_launch(kernel),
            Command::Show => return Ok(self.show()),
            Command::Set(setting) => self.set(setting, rest)?,
            Command::Delete { number } => self.delete(number)?,
            Command::Autostep { place } => self.autostep(&place)?,
            Command::Core { core_scope, .. } => {
                let rest = words::without_option(rest, "--core-scope");
                let path = Placement::of(self.process.pid()).expand(&words::unquote(&rest))?;
                inspect::write_core(self.process, path.as_ref(), core_scope, self.thread.wave())?;
                format!("wrote {path}\n")
            }
            Command::List { wave } => {
                let id = self.process.wave(WaveId(wave))?.id();
                let when = match self.client.list(self.process, id) {
                    true => "; lldb shows it from the next stop",
                    false => "",
                };
                let number = self.client.thread_id(id);
                format!("wave {wave} is listed as thread id {number}{when}\n")
            }
            Command::Exit => String::new(),
            Command::Complete { words } => words::completions(&words).join("\n") + "\n",
        };
        Ok(Reply::Text(text))
    }
}

impl State {
    /// Runs a command, and returns what to print.
    pub fn run(&mut self, subject: Option<Subject>, line: &str) -> String {
        let (line, json) = words::take_json_flag(line);
        let text = match (self.run_line(subject, &line, json), json) {
            (Ok(Reply::Text(text)), false) => text,
            (Ok(Reply::Text(text)), true) => format!("{}\n", json!({"message": text.trim_end()})),
            (Ok(Reply::Json(value)), _) => format!("{value}\n"),
            (Err(error), false) => format!("error: {}\n", error.to_string().trim_end()),
            (Err(error), true) => format!("{}\n", json!({"error": error.to_string().trim_end()})),
        };
        // Names and source lines come from the debuggee, and must not steer the user's terminal.
        text.replace(|letter: char| letter.is_control() && letter != '\n', "?")
    }

    fn run_line(&mut self, subject: Option<Subject>, line: &str, json: bool) -> Outcome {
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
            self.wants_exit = true;
            return Ok(Reply::Text(String::new()));
        }
        if let Command::Set(set::Setting::Debug { state }) = command {
            return Ok(Reply::Text(set::set_debug(state)));
        }
        let Subject {
            process,
            thread,
            client,
        } = subject.ok_or("there is no process; run one, or attach to one")?;
        let rest = line.trim().split_once(char::is_whitespace);
        let mut context = Context {
            process,
            client,
            state: self,
            thread,
            json,
        };
        context.run(command, rest.map_or("", |(_, rest)| rest.trim()))
    }

    /// Whether the user has said `monitor exit`.
    pub fn wants_exit(&self) -> bool {
        self.wants_exit
    }
}
