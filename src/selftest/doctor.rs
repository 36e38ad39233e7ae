//! `wavestub doctor`: whether this node is fit for debugging.

use std::fmt::Display;
use std::fs::{self, File};
use std::process::ExitCode;
use std::time::Duration;

use nix::sys::personality::{self, Persona};
use nix::sys::resource::{Resource, getrlimit};

use super::{Checks, Outcome, runtime_abi};
use crate::gpu::abilities::{self, Lack};
use crate::gpu::{self, Gpu};
use crate::host::{HostState, Launch, Signals, Tracee};

/// gdb keeps a file open for each library that it reads through us.
const FEWEST_DESCRIPTORS: u64 = 256;
/// How long the runtime gets to start.
const RUNTIME_LIMIT: Duration = Duration::from_secs(30);

pub fn run() -> Outcome<ExitCode> {
    let mut checks = Checks::default();
    checks.record("ptrace policy", ptrace_policy());
    checks.record("address randomisation", randomisation());
    checks.record("open files", descriptors());
    for path in gpu::render_nodes() {
        let opened = File::options()
            .read(true)
            .write(true)
            .open(&path)
            .map(|_| "");
        let cure = "join the group that owns it, or give the container --device /dev/dri";
        checks.record(path, opened.map_err(|error| format!("{error}: {cure}")));
    }
    // The driver answers only for a traced process. This one never runs an instruction.
    let _signals = Signals::of_children()?;
    let tracee = Tracee::launch(&Launch {
        command: vec![std::env::current_exe()?.into()],
        randomise: true,
        ..Launch::default()
    });
    checks.record("tracing a program", tracee.as_ref().map(|_| ""));
    if let Ok(mut tracee) = tracee {
        check_gpus(
            &mut checks,
            Gpu::attach(nix::unistd::Pid::from_raw(tracee.pid().0)),
        );
        tracee.kill();
    }
    check_runtime(&mut checks);
    Ok(checks.exit_code())
}

fn check_gpus(checks: &mut Checks, gpu: gpu::Result<Gpu>) {
    let version = |gpu: &Gpu| {
        let (major, minor) = gpu.driver_version().unwrap_or_default();
        format!("interface {major}.{minor}")
    };
    checks.record("driver", gpu.as_ref().map(version));
    let Ok(gpu) = gpu else { return };
    name_lacks(checks, "driver", abilities::driver_lacks());
    for agent in gpu.agents() {
        checks.record(
            agent,
            agent
                .support()
                .map(|_| "it and its firmware can be debugged"),
        );
        if agent.target.is_some() {
            name_lacks(checks, agent, abilities::gpu_lacks(agent));
        }
    }
    if gpu.agents().is_empty() {
        let cure = "none is visible: ask the scheduler for one, or give the container /dev/dri";
        checks.record("GPUs", Err::<&str, _>(cure));
    }
}

/// A job can bring a runtime of its own, so finding none is no failure.
fn check_runtime(checks: &mut Checks) {
    let abi = match runtime_abi(RUNTIME_LIMIT) {
        Ok(abi) => abi,
        Err(error) => return checks.lacks("runtime", error),
    };
    let lacks = abilities::runtime_lacks(abi);
    checks.record(
        "runtime",
        lacks.as_ref().map(|_| format!("debug interface {abi}")),
    );
    name_lacks(checks, "runtime", lacks.unwrap_or_default());
}

fn name_lacks(checks: &Checks, whose: impl Display, lacks: Vec<Lack>) {
    for (what, consequence) in lacks {
        checks.lacks(format_args!("{whose}, {what}"), consequence);
    }
}

/// Whether this process has CAP_SYS_PTRACE, which root in a container often lacks.
fn may_trace_anyone() -> bool {
    const CAP_SYS_PTRACE: u32 = 19;
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> CAP_SYS_PTRACE & 1 == 1)
}

fn ptrace_policy() -> Result<&'static str, &'static str> {
    // A kernel with no Yama has no such file.
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    match (scope.trim(), may_trace_anyone()) {
        ("3", _) => Err("kernel.yama.ptrace_scope is 3, which forbids it: lower that and reboot"),
        ("2", false) => Err(
            "tracing takes CAP_SYS_PTRACE: give a container --cap-add SYS_PTRACE, or run \
             `sysctl kernel.yama.ptrace_scope=0`",
        ),
        ("1", false) => Ok("launching works; for --attach, snapshot and connect, run \
             `sysctl kernel.yama.ptrace_scope=0`, give a container --cap-add SYS_PTRACE, \
             or have the job call prctl(PR_SET_PTRACER)"),
        _ => Ok("launching and attaching are allowed"),
    }
}

fn randomisation() -> Result<&'static str, String> {
    let turned_off = personality::get().and_then(|before| {
        personality::set(before | Persona::ADDR_NO_RANDOMIZE)?;
        personality::set(before)
    });
    turned_off.map(|_| "it can be turned off").map_err(|errno| {
        format!(
            "it cannot be turned off ({errno}): give the container --security-opt \
             seccomp=unconfined, or use --no-disable-randomization"
        )
    })
}

fn descriptors() -> Result<String, String> {
    match getrlimit(Resource::RLIMIT_NOFILE).map_err(|errno| errno.to_string())? {
        (most @ FEWEST_DESCRIPTORS.., _) => Ok(format!("up to {most}")),
        (most, _) => Err(format!(
            "only {most}: run `ulimit -n {FEWEST_DESCRIPTORS}`, or more"
        )),
    }
}
