//! The backend by itself, on wavesim, for what a client cannot see or arrange.
//!
//! A test runs itself again under wavesim, and there traces `puppet.hip`.

mod control;
mod cores;
mod faults;
mod nodes;

use std::collections::{BTreeSet, VecDeque};
use std::path::Path;
use std::process::Command;

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::ptrace;
use nix::unistd::Pid;
use object::{Object, ObjectSymbol};
use wavestub_arch::Target;
use wavestub_arch::instruction::{self, Instruction};
use wavestub_harness::{Node, Process, Sample, enclosing_gpus, known_relative, long, wait_until};

use super::{Action, Event, Gpu, Others, Stop, WaveId};

/// The default GPU, with few compute units so that its save areas are small.
fn small_gpu() -> Vec<String> {
    vec![format!("{}:cus=2", wavestub_harness::gpu())]
}

/// The same, with a driver under which waves can go on after a page fault.
fn small_gpu_that_survives_faults() -> Vec<String> {
    vec![small_gpu().concat() + " --driver-with no-eviction"]
}

/// One small GPU for each way of stepping and parking, or every chip.
fn families() -> Vec<String> {
    let chosen = ["gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1201"];
    let chips = Target::chips().filter(|chip| {
        (long() && wavestub_harness::runs_hip(chip.name)) || chosen.contains(&chip.name)
    });
    chips
        .map(|chip| {
            format!(
                "{chip}:cus={}",
                if chip.family.flat_scratch { 8 } else { 2 }
            )
        })
        .collect()
}

fn puppet(node: &str) -> std::path::PathBuf {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/gpu/tests/puppet.hip");
    let names = node.split(',').filter_map(|gpu| gpu.split(':').next());
    let targets: BTreeSet<&str> = names.map(known_relative).collect();
    Sample::new(source)
        .targets(targets)
        .flags(["-O1", "-g0"])
        .build()
}

/// Runs `test` on each of these nodes. More of wavesim's flags can follow a node's GPUs.
fn on(nodes: Vec<String>, test: impl Fn(Rig)) {
    if let Some(node) = enclosing_gpus() {
        let _ = env_logger::try_init();
        let process = Process::spawn(&Command::new(puppet(&node)));
        process.stdout.wait_for("(started)");
        let pid = Pid::from_raw(process.pid() as i32);
        ptrace::seize(pid, ptrace::Options::empty()).unwrap();
        test(Rig {
            gpu: Gpu::attach(pid).unwrap(),
            events: VecDeque::new(),
            round: 0,
            pid,
            process,
        });
        return;
    }
    for node in nodes {
        let mut words = node.split(' ');
        let node = words.next().unwrap();
        puppet(node);
        Node::with(node).flags(words).rerun_test();
    }
}

/// The puppet, and our backend attached to it.
struct Rig {
    gpu: Gpu,
    events: VecDeque<Event>,
    round: u32,
    pid: Pid,
    process: Process,
}

impl Rig {
    /// Serves the driver until `probe` gives something.
    fn until<T>(&mut self, what: &str, mut probe: impl FnMut(&mut Self) -> Option<T>) -> T {
        wait_until(what, || {
            loop {
                if let Some(found) = probe(self) {
                    return Some(found);
                }
                if poll(
                    &mut [PollFd::new(self.gpu.notifier()?, PollFlags::POLLIN)],
                    20u8,
                ) != Ok(1)
                {
                    return None;
                }
                for event in self.gpu.poll() {
                    match event {
                        Event::RuntimeLoaded { .. } | Event::RuntimeUnloaded => {
                            self.gpu.release_runtime().unwrap()
                        }
                        Event::Notice(text) => panic!("{text}"),
                        event => self.events.push_back(event),
                    }
                }
            }
        })
    }

    fn event(&mut self) -> Event {
        self.until("there is an event", |rig| rig.events.pop_front())
    }

    /// The next event, which must be a wave's stop.
    fn stop(&mut self) -> (WaveId, Stop) {
        match self.event() {
            Event::WaveStopped(wave) => {
                (wave, self.gpu.wave(wave).unwrap().stop().unwrap().clone())
            }
            other => panic!("{other:?}"),
        }
    }

    fn start(&mut self, command: &str) {
        self.round += 1;
        self.process.write(&format!("{command}\n"));
    }

    /// How many results of the latest round were wrong, once it has ended.
    fn verdict(&self) -> Option<u32> {
        let text = self.process.stdout.text();
        text.split_once(&format!("round {}: ", self.round))?
            .1
            .split_once(' ')?
            .0
            .parse()
            .ok()
    }

    /// Waits for the latest round to end, with right results and no further event.
    fn finish(&mut self) {
        let outcome = self.until("the round has ended", |rig| {
            rig.events.pop_front().map(Err).or(rig.verdict().map(Ok))
        });
        assert_eq!(outcome, Ok(0));
    }

    fn continue_to_finish(&mut self) {
        self.events.clear();
        self.gpu.resume(&[], Others::Continue).unwrap();
        self.finish();
    }

    /// Starts the runtime and loads the kernels.
    fn loaded(mut self) -> Self {
        self.start("load");
        self.finish();
        self.gpu.refresh_code_objects().unwrap();
        self
    }

    /// The array that the kernels are given. `spin` ends when its first byte is set.
    fn out(&self) -> u64 {
        u64::from_str_radix(&self.process.stdout.wait_for(r"out 0x(\w+)\n"), 16).unwrap()
    }

    /// The loaded address and size of a symbol of the puppet's.
    fn extent(&self, name: &str) -> (u64, u64) {
        let found = self.gpu.code_objects().find_map(|object| {
            let bytes = self.gpu.code_bytes(object).ok()?;
            let file = object::File::parse(&bytes[..]).ok()?;
            file.symbol_by_name(name)
                .map(|symbol| (object.bias + symbol.address(), symbol.size()))
        });
        found.expect(name)
    }

    fn address(&self, name: &str) -> u64 {
        self.extent(name).0
    }

    /// The instructions of a function, with their addresses.
    fn listing(&self, name: &str) -> Vec<(u64, Instruction)> {
        let (start, size) = self.extent(name);
        let mut code = vec![0; size as usize];
        self.gpu.read_global(start, &mut code).unwrap();
        let family = self.gpu.agents()[0].target.unwrap().family;
        instruction::sweep(family, &code)
            .map(|(offset, decoded)| (start + offset as u64, decoded.unwrap()))
            .collect()
    }

    /// Runs `command` until `waves` waves stand at the start of `function`, and removes the breakpoint.
    fn run_to(&mut self, function: &str, command: &str, waves: usize) -> Vec<WaveId> {
        let address = self.address(function);
        self.gpu.insert_breakpoints(&[address]).unwrap();
        self.start(command);
        let mut stopped: Vec<WaveId> = Vec::new();
        while stopped.len() < waves {
            self.gpu.resume(&[], Others::Unchanged).unwrap();
            stopped.push(self.stop().0);
        }
        self.gpu.freeze().unwrap();
        self.gpu.remove_breakpoints(&[address]).unwrap();
        stopped.sort_by_key(|&wave| {
            self.gpu
                .wave(wave)
                .map(|wave| (wave.workgroup(), wave.position()))
                .unwrap()
        });
        stopped
    }

    /// Steps one wave while the others are held.
    fn step(&mut self, wave: WaveId) -> Event {
        self.gpu
            .resume(&[(wave, Action::Step)], Others::Hold)
            .unwrap();
        self.event()
    }

    /// How many waves a workgroup of `size` work-items has.
    fn waves_of(&self, size: usize) -> usize {
        size.div_ceil(
            if self.gpu.agents()[0].target.unwrap().family.has_wave32() {
                32
            } else {
                64
            },
        )
    }
}
