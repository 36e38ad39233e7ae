//! What a user does in a debugger, in each client's words.

use super::{Client, Frame, Reason, Session, Stop, Thread};
use crate::text::{assert_matches, capture, captures, number};

/// The client's number for a breakpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Breakpoint(pub u32);

/// The accesses that a watchpoint catches.
#[derive(Clone, Copy, Debug)]
pub enum Watch {
    /// Writes that change the value.
    Write,
    /// Reads.
    Read,
    /// Both.
    Access,
}

/// Breakpoints.
impl Session {
    /// Breaks at `FILE:LINE`, at a function or at `*ADDRESS`.
    #[track_caller]
    pub fn break_at(&mut self, place: &str) -> Breakpoint {
        let lldb = format!("b {}", place.trim_start_matches('*'));
        let answer = self.either(&format!("break {place}"), &lldb);
        Breakpoint(number(assert_matches(&answer, r"^Breakpoint (\d+)")) as u32)
    }

    /// Says yes to gdb's question about a place that is not loaded yet; lldb does not ask.
    #[track_caller]
    pub fn allow_pending_breakpoints(&mut self) {
        if self.client == Client::Gdb {
            self.command("set breakpoint pending on");
        }
    }

    /// Breaks at `place` under the client's own condition.
    #[track_caller]
    pub fn break_if(&mut self, place: &str, condition: &str) -> Breakpoint {
        let Breakpoint(id) = self.break_at(place);
        let lldb = format!("breakpoint modify -c '{condition}' {id}");
        assert_eq!(
            self.either(&format!("condition {id} {condition}"), &lldb)
                .trim(),
            ""
        );
        Breakpoint(id)
    }

    /// Sets a watchpoint on an lvalue, and returns the client's answer.
    #[track_caller]
    pub fn watch(&mut self, watch: Watch, lvalue: &str) -> String {
        let (gdb, lldb) = match watch {
            Watch::Write => ("watch", "modify"),
            Watch::Read => ("rwatch", "read"),
            Watch::Access => ("awatch", "read_write"),
        };
        let size = self.integer(&format!("sizeof({lvalue})"));
        self.either(
            &format!("{gdb} -location {lvalue}"),
            &format!("watchpoint set expression -w {lldb} -s {size} -- &({lvalue})"),
        )
    }

    /// Deletes every breakpoint and watchpoint.
    #[track_caller]
    pub fn delete_all(&mut self) {
        self.either("delete", "breakpoint delete -f\nwatchpoint delete -f");
    }

    /// How often the client says that a breakpoint was hit.
    #[track_caller]
    pub fn hits(&mut self, Breakpoint(id): Breakpoint) -> u64 {
        let answer = self.either(
            &format!("info break {id}"),
            &format!("breakpoint list {id}"),
        );
        capture(&answer, r"(?:already hit|hit count =) (\d+)").map_or(0, number)
    }
}

/// Running.
impl Session {
    #[track_caller]
    fn run(&mut self, command: &str) -> Stop {
        self.send(command);
        self.wait_for_stop()
    }

    /// `continue`.
    #[track_caller]
    pub fn resume(&mut self) -> Stop {
        self.run("continue")
    }

    /// Continues, and requires a hit of `breakpoint`.
    #[track_caller]
    pub fn resume_to(&mut self, Breakpoint(id): Breakpoint) -> Stop {
        let stop = self.resume();
        assert_eq!(stop.reason, Reason::Breakpoint(id), "{}", stop.text);
        stop
    }

    /// Continues to a breakpoint at `place`, then deletes all breakpoints.
    #[track_caller]
    pub fn run_to(&mut self, place: &str) -> Stop {
        let breakpoint = self.break_at(place);
        let stop = self.resume_to(breakpoint);
        self.delete_all();
        stop
    }

    /// Deletes all breakpoints, requires the program to exit with `code`, and returns its output.
    #[track_caller]
    pub fn run_to_exit(&mut self, code: i32) -> String {
        self.delete_all();
        let stop = self.resume();
        assert_eq!(stop.reason, Reason::Exited(code), "{}", stop.text);
        self.quit().stdout
    }

    /// Steps one instruction.
    #[track_caller]
    pub fn stepi(&mut self) -> Stop {
        self.run("stepi")
    }

    /// Steps one line, into calls.
    #[track_caller]
    pub fn step(&mut self) -> Stop {
        self.run("step")
    }

    /// Steps one line, over calls: `next`.
    #[track_caller]
    pub fn step_over(&mut self) -> Stop {
        self.run("next")
    }

    /// Runs to the selected frame's return, and gives the value that the client shows.
    #[track_caller]
    pub fn finish(&mut self) -> Option<String> {
        let stop = self.run("finish");
        capture(
            &stop.text,
            r"(?:Value returned is|Return value: .*?) \$\d+ = (.*)",
        )
        .map(Into::into)
    }

    /// Runs a monitor command.
    #[track_caller]
    pub fn monitor(&mut self, command: &str) -> String {
        let prefix = self.client.pick("monitor", "process plugin packet monitor");
        let answer = self.command(&format!("{prefix} {command}"));
        let ours = |line: &&str| !line.starts_with("  packet: ") && *line != "response: OK\n";
        answer.split_inclusive('\n').filter(ours).collect()
    }
}

/// Threads and frames.
impl Session {
    /// The thread list.
    #[track_caller]
    pub fn threads(&mut self) -> Vec<Thread> {
        Thread::parse_all(self.client, &self.either("info threads", "thread list"))
    }

    /// The waves in the thread list.
    #[track_caller]
    pub fn waves(&mut self) -> Vec<Thread> {
        self.threads().into_iter().filter(Thread::is_wave).collect()
    }

    /// The selected thread.
    #[track_caller]
    pub fn thread(&mut self) -> Thread {
        self.threads()
            .into_iter()
            .find(|thread| thread.selected)
            .expect("a thread is selected")
    }

    /// Selects a thread.
    #[track_caller]
    pub fn select(&mut self, thread: &Thread) {
        // lldb answers `thread select` from another thread, perhaps during a later command.
        let lldb = "script lldb.debugger.GetSelectedTarget().process.SetSelectedThreadByIndexID";
        let number = thread.number;
        let answer = self.either(&format!("thread {number}"), &format!("{lldb}({number})"));
        assert_matches(&answer, r"Switching to thread|^True");
    }

    /// The selected thread's frames, innermost first.
    #[track_caller]
    pub fn backtrace(&mut self) -> Vec<Frame> {
        Frame::parse_all(self.client, &self.command("bt"))
    }

    /// The selected frame.
    #[track_caller]
    pub fn frame(&mut self) -> Frame {
        let answer = self.either("frame", "frame info");
        Frame::parse_all(self.client, &answer)
            .pop()
            .expect("a frame is selected")
    }

    /// Selects the frame at this depth.
    #[track_caller]
    pub fn select_frame(&mut self, depth: usize) {
        let answer = self.either(&format!("frame {depth}"), &format!("frame select {depth}"));
        assert_matches(&answer, &format!(r"#{depth}\b"));
    }

    /// The selected wave's focus lane, as `blockIdx.x` and `threadIdx.x`.
    #[track_caller]
    pub fn work_item(&mut self) -> (i64, i64) {
        (self.integer("blockIdx.x"), self.integer("threadIdx.x"))
    }

    /// Moves the focus to a lane of the selected wave.
    #[track_caller]
    pub fn focus_lane(&mut self, lane: u32) {
        self.set_register("lane", lane.into());
    }
}

/// Values.
impl Session {
    /// The value of an expression as printed, without its type; or the client's complaint.
    #[track_caller]
    pub fn try_print(&mut self, expression: &str) -> Result<String, String> {
        let answer = self.command(&format!("p {expression}"));
        let value = self
            .client
            .pick(r"^\$\d+ = ((?s).*)", r"^\(.*?\) +(?:\$\d+ = )?((?s).*)");
        capture(&answer, value)
            .map(|value| value.trim().into())
            .ok_or(answer)
    }

    /// The value of an expression as printed, without its type.
    #[track_caller]
    pub fn print(&mut self, expression: &str) -> String {
        match self.try_print(expression) {
            Ok(value) => value,
            Err(complaint) => panic!("cannot print {expression}: {complaint}"),
        }
    }

    /// The value of an integer or a pointer.
    #[track_caller]
    pub fn integer(&mut self, expression: &str) -> i64 {
        let value = self.print(expression);
        number(assert_matches(&value, r"^(?:\(.*?\) )?(-?\d\w*)")) as i64
    }

    /// Assigns to an lvalue.
    #[track_caller]
    pub fn assign(&mut self, lvalue: &str, value: &str) {
        self.print(&format!("{lvalue} = {value}"));
    }

    /// The selected frame's pc.
    #[track_caller]
    pub fn pc(&mut self) -> u64 {
        self.register("pc")
    }

    /// A scalar register.
    #[track_caller]
    pub fn register(&mut self, name: &str) -> u64 {
        let answer = self.either(
            &format!("p/x ${name}"),
            &format!("register read -f x {name}"),
        );
        number(assert_matches(&answer, r"= (0x[0-9a-f]+)"))
    }

    /// Writes a scalar register.
    #[track_caller]
    pub fn set_register(&mut self, name: &str, value: u64) {
        let answer = self.either(
            &format!("set var ${name} = {value:#x}"),
            &format!("register write {name} {value:#x}"),
        );
        assert_eq!(answer.trim(), "", "writing {name}");
    }

    /// The lanes of a vector register.
    #[track_caller]
    pub fn vector(&mut self, name: &str) -> Vec<u32> {
        let answer = self.either(
            &format!("print -repeats unlimited -- /x ${name}"),
            &format!("register read -f uint32_t[] {name}"),
        );
        let lanes = captures(assert_matches(&answer, r"= \{(.*)\}"), r"0x[0-9a-f]+");
        lanes.into_iter().map(|lane| number(lane) as u32).collect()
    }

    /// Writes one lane of a vector register.
    #[track_caller]
    pub fn set_vector_lane(&mut self, name: &str, lane: usize, value: u32) {
        let command = match self.client {
            Client::Gdb => format!("set var ${name}[{lane}] = {value:#x}"),
            Client::Lldb => {
                let mut lanes = self.vector(name);
                lanes[lane] = value;
                let bytes = lanes.iter().flat_map(|lane| lane.to_le_bytes());
                let bytes: Vec<_> = bytes.map(|byte| format!("{byte:#04x}")).collect();
                format!("register write {name} \"{{{}}}\"", bytes.join(" "))
            }
        };
        assert_eq!(self.command(&command).trim(), "", "writing {name}");
    }

    /// `count` 32-bit words of memory at the address that an expression gives.
    #[track_caller]
    pub fn words(&mut self, address: &str, count: usize) -> Vec<u32> {
        let answer = self.command(&format!("x/{count}wx {address}"));
        let rows = captures(&answer, r"^0x.*:((?:\s+0x[0-9a-f]{8})+)$");
        rows.iter()
            .flat_map(|row| row.split_whitespace())
            .map(|word| number(word) as u32)
            .collect()
    }
}
