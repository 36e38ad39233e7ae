//! Every target, nodes of several GPUs, and the GPUs that cannot be debugged, through real clients.

mod families;
mod gfx1250;
mod nodes;
mod packages;
mod refusals;

use std::path::PathBuf;

use wavestub_arch::Target;
use wavestub_harness::{
    Client, Daemon, Launch, Node, Sample, Session, Thread, known_relative, rocm, root,
};

/// The work-items in each of the two workgroups of `mirror.cl`.
const ITEMS: usize = 96;

/// `mirror.cl`, to be compiled for exactly this target.
fn mirror(target: &str) -> Sample {
    let version = if target.contains("generic") { 6 } else { 5 };
    Sample::new(root().join("tests/targets/mirror.cl"))
        .targets([target])
        .flags(["-nogpulib"])
        .flags([format!("-mcode-object-version={version}").as_str()])
}

/// `FILE:LINE` in `mirror.cl`.
fn at(text: &str) -> String {
    mirror("").at(text)
}

fn launcher() -> PathBuf {
    Sample::new(root().join("tests/targets/launcher.cpp"))
        .against_runtime(&rocm())
        .flags(["-lhsa-runtime64"])
        .build()
}

/// The launcher's word for running `code` on a GPU.
fn job(gpu: usize, code: &Sample) -> String {
    format!("{gpu}:{}", code.build().display())
}

/// Like [`job`] on the first GPU, a `chip`, for code whose target the runtime does not know.
fn disguised_job(chip: &str, code: &Sample) -> String {
    let relative = Target::from_name(known_relative(chip)).unwrap();
    format!("{}:{}", job(0, code), relative.elf_mach)
}

/// Debugs the launcher on a node.
fn debug(client: Client, gpus: &str, words: &[String]) -> Session {
    let launch = Launch::new(launcher()).on(Node::with(gpus));
    let handler = gpus.contains("gfx1250").then(gfx1250::handler);
    let mut session = launch.args(handler).args(words).debug(client);
    session.allow_pending_breakpoints();
    session
}

/// Starts the launcher by itself, and attaches to it once its waves run.
fn attach(client: Client, node: &Node, variables: &[(&str, &str)], words: &[String]) -> Session {
    // The daemon takes the shell's place, as the launcher's parent, which any ptrace policy allows.
    let script = r#"daemon=$1 log=$2; shift 2; "$@" hold | tee "$log" &
        until pid=$(grep -oP '\d+(?= is held)' "$log"); do sleep 0.05; done
        exec "$daemon" --attach localhost:0 "$pid""#;
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut command = node.command("sh");
    command
        .args(["-c", script, "sh"])
        .args([&wavestub_harness::binary("wavestub"), log.path()])
        .arg(launcher())
        .args(words)
        .envs(variables.iter().copied());
    Session::connect(client, &launcher(), Daemon::start(&command))
}

fn has_register(session: &mut Session, name: &str) -> bool {
    let answer = session.either(&format!("p/x ${name}"), &format!("register read {name}"));
    answer.contains("0x")
}

/// Lets a held launcher go on.
fn release(session: &mut Session) {
    let main = session.threads().remove(0);
    session.select(&main);
    session.assign("*(int *)&held", "0");
}

/// Runs to the end, where each of so many launches must have come out right.
#[track_caller]
fn assert_finishes(session: &mut Session, launches: usize) {
    session.delete_all();
    let stop = session.resume();
    assert_eq!(stop.reason, wavestub_harness::Reason::Exited(0), "{stop:?}");
    let verdict = session
        .daemon
        .process
        .stdout
        .wait_for(r"(\d+ launches.*)\n");
    assert_eq!(verdict, format!("{launches} launches, 0 wrong"));
    session.quit();
}

/// Continues until `count` waves have hit a breakpoint, and calls `look` with each selected.
#[track_caller]
fn each_hit(session: &mut Session, count: usize, mut look: impl FnMut(&mut Session, &Thread)) {
    let mut seen = Vec::new();
    while seen.len() < count {
        let stop = session.resume();
        assert!(
            matches!(stop.reason, wavestub_harness::Reason::Breakpoint(_)),
            "after {} hits: {stop:?}",
            seen.len()
        );
        // lldb reports at once all the waves that have hit, and gdb one at a time.
        let client = session.client;
        let has_hit =
            |wave: &Thread| client.pick(wave.selected, wave.text.contains("= breakpoint"));
        for wave in session.waves().into_iter().filter(has_hit) {
            assert!(!seen.contains(&wave.tid), "{} hit twice", wave.name);
            seen.push(wave.tid);
            session.select(&wave);
            look(session, &wave);
        }
    }
    assert_eq!(seen.len(), count);
}
