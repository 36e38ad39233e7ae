//! Core files: ours, the runtime's, those of earlier versions, and damaged ones.

mod elf;
mod kept;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use elf::Core;
use tempfile::{TempDir, tempdir};
use wavestub_harness::{
    Client, Daemon, Finished, Launch, Node, Sample, Session, assert_contains, assert_matches,
    binary, long, rocm, root, run, scenarios, toolchain,
};
use wildmatch::WildMatch;

const FAULT: &str = r"memory violation: 4-byte write at 0x12345678 \(page not mapped\)";

fn faults() -> Sample {
    Sample::new("faults.hip").targets(["gfx90a"])
}

/// One compute unit keeps save areas, and so cores, small.
fn node() -> Node {
    Node::with("gfx90a:cus=1")
}

/// An empty folder that outlives the test, for what the tests of one process share.
fn shared_folder(name: &str) -> PathBuf {
    let owner = std::env::var("NEXTEST_TEST_NAME").unwrap_or_default();
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}{owner}"));
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// Runs a program to its fault under `wavestub run --core`.
fn run_to_core(program: &Path, mode: &str, core: &Path) {
    let mut command = node().command(binary("wavestub"));
    command
        .args(["run", "--precise-memory", "--core"])
        .arg(core)
        .arg(program)
        .arg(mode);
    assert_contains(&run(&command).stderr, "saved a core file");
}

/// Our core of the exact fault in `store`.
fn our_core() -> &'static Path {
    static CORE: OnceLock<PathBuf> = OnceLock::new();
    CORE.get_or_init(|| {
        let core = shared_folder("our-core").join("core");
        run_to_core(&faults().build(), "store", &core);
        core
    })
}

/// The runtime's core and the host's, of the fault in `store` with no debugger.
fn dump_alone(name: &str, program: &Sample, environment: &[(&str, &str)]) -> [PathBuf; 2] {
    let folder = shared_folder(name);
    let mut command = node().command("prlimit");
    command
        .arg("--core=unlimited")
        .arg(program.build())
        .arg("store");
    run(command
        .current_dir(&folder)
        .envs(environment.iter().copied()));
    let own = if rocm() == "7" {
        "core*.gpu"
    } else {
        "gpucore.*"
    };
    [own, "core"].map(|pattern| {
        let mut files = fs::read_dir(&folder).unwrap().flatten();
        let file =
            files.find(|file| WildMatch::new(pattern).matches(&file.file_name().to_string_lossy()));
        file.expect("a core: kernel.core_pattern must be `core`")
            .path()
    })
}

fn runtime_cores() -> &'static [PathBuf; 2] {
    static CORES: OnceLock<[PathBuf; 2]> = OnceLock::new();
    CORES.get_or_init(|| dump_alone("runtime-cores", &faults(), &[]))
}

/// With these, the runtime's core holds the save areas, and knows its waves' dispatches.
const WHOLE_GPUCORE: &[(&str, &str)] = &[
    ("HSA_USE_SVM", "0"),
    ("HSA_USERPTR_FOR_PAGED_MEM", "0"),
    ("HSA_ENABLE_DEBUG", "1"),
];

fn whole_gpucore() -> &'static Path {
    static CORES: OnceLock<[PathBuf; 2]> = OnceLock::new();
    &CORES.get_or_init(|| dump_alone("whole-gpucore", &faults(), WHOLE_GPUCORE))[0]
}

fn with_cores(command: &mut Command, cores: &[&Path]) {
    for core in cores {
        command.arg("--core").arg(core);
    }
}

/// Serves cores with no GPU, and with the toolchain's ROCm hidden from the daemon.
fn open(client: Client, cores: &[&Path], program: Option<&Path>) -> Session {
    let mut command = Command::new("unshare");
    let hide = r#"mount -t tmpfs none "$0" && exec "$@""#;
    command.args(["--mount", "--map-root-user", "sh", "-c", hide]);
    with_cores(command.arg(toolchain()).arg(binary("wavestub")), cores);
    let daemon = Daemon::start(command.arg("localhost:0").args(program));
    Session::connect(client, &faults().build(), daemon)
}

fn report(cores: &[&Path]) -> Finished {
    let mut command = Command::new(binary("wavestub"));
    with_cores(command.arg("snapshot"), cores);
    run(&command)
}

fn copy_of(core: &Path) -> (TempDir, PathBuf) {
    let folder = tempdir().unwrap();
    let copy = folder.path().join("core");
    run(Command::new("cp")
        .arg("--sparse=always")
        .arg(core)
        .arg(&copy))
    .success();
    (folder, copy)
}

fn archive(version: u32) -> PathBuf {
    root().join(format!("tests/cores/version-{version}.tar.gz"))
}

fn unpack(version: u32) -> (TempDir, PathBuf) {
    unpack_from(&archive(version))
}

fn unpack_from(archive: &Path) -> (TempDir, PathBuf) {
    let folder = tempdir().unwrap();
    run(Command::new("tar")
        .arg("-xf")
        .arg(archive)
        .current_dir(&folder))
    .success();
    let core = folder.path().join("core");
    (folder, core)
}

fn functions(session: &mut Session) -> Vec<String> {
    session
        .backtrace()
        .into_iter()
        .map(|frame| frame.function)
        .collect()
}

fn select_main_thread(session: &mut Session) {
    let threads = session.threads().into_iter();
    session.select(&threads.min_by_key(|thread| thread.tid).unwrap());
}

fn log(session: &Session) -> String {
    session.daemon.process.stderr.text()
}

fn assert_at_the_fault(session: &mut Session) {
    assert_matches(
        &log(session),
        &format!(r"SIGSEGV: {FAULT}.*work-item \(37,0,0\)"),
    );
    assert_matches(&session.thread().text, FAULT);
    assert_eq!(functions(session), ["put", "store"]);
    assert_eq!(session.integer("value + 1"), 294);
    assert_eq!(session.work_item(), (2, 37));
}

scenarios! {
    fn our_core_opens_at_its_fault_with_no_gpu_and_no_rocm(client) {
        let mut session = open(client, &[our_core()], None);
        assert_at_the_fault(&mut session);
        assert_eq!(session.frame().place(), faults().at("*where = value"));
        session.select_frame(1);
        assert_eq!(session.integer("cells[0] + first"), 293);
        session.select_frame(0);
        let _ = session.try_print("value = 1");
        assert_eq!(session.integer("value"), 293);
        assert_contains(&session.resume().text, "a core file cannot be run or changed");
        select_main_thread(&mut session);
        assert_eq!(session.thread().name, "faults");
    }

    fn a_core_keeps_the_focus_and_the_lds_and_the_job_goes_on(client) {
        let folder = tempdir().unwrap();
        let core = folder.path().join("a core");
        let mut live = Launch::new(faults().build()).args(["watch"]).on(node()).debug(client);
        let breakpoint = live.break_at(&faults().at("own += 20"));
        live.resume_to(breakpoint);
        live.focus_lane(13);
        assert_contains(&live.monitor(&format!("core {}", core.display())), "wrote");
        assert_eq!(live.run_to_exit(0), "finished\n");
        let file = fs::metadata(&core).unwrap();
        assert_eq!(file.mode() & 0o777, 0o600);
        assert!(512 * file.blocks() < file.len() / 2, "it is sparse");

        let mut session = open(client, &[&core], None);
        assert_eq!(session.frame().place(), faults().at("own += 20"));
        assert_eq!(session.work_item(), (0, 13));
        let values = ["own", "tile[6]", "counters[2]"].map(|name| session.integer(name));
        assert_eq!(values, [42, 12, 6]);
    }

    fn the_runtimes_core_opens_with_the_hosts(client) {
        let [gpu, host] = runtime_cores();
        let mut command = Command::new(binary("wavestub"));
        with_cores(&mut command, &client.pick([gpu.as_path(), host], [host, gpu]));
        let daemon = Daemon::start(command.arg("localhost:0"));
        let mut session = Session::connect(client, &faults().build(), daemon);
        assert_matches(&log(&session), "SIGSEGV: memory violation.*approximate");
        assert_eq!(functions(&mut session), ["put", "store"]);
        session.focus_lane(37);
        assert_eq!(session.integer("where"), 0x12345678);
        select_main_thread(&mut session);
        assert!(functions(&mut session).contains(&"main".into()));
    }

    fn the_runtimes_core_opens_alone(client) {
        let mut session = open(client, &[whole_gpucore()], Some(&faults().build()));
        assert_eq!(functions(&mut session), ["put", "store"]);
        session.focus_lane(37);
        assert_eq!(session.integer("value + 1"), 294);
        assert_eq!(session.work_item(), (2, 37));
    }

    fn a_core_with_no_waves_in_it_says_so_and_its_memory_opens(client) {
        let gpucore = &runtime_cores()[0];
        let mut session = open(client, &[gpucore], None);
        assert_contains(&log(&session), "give the host's core too");
        let core = Core::open(gpucore);
        // The first segment after the notes.
        let [offset, address] = core.get::<[u64; 2]>(64 + 56 + 8);
        assert_eq!(session.words(&format!("{address:#x}"), 4), core.get::<[u32; 4]>(offset));
    }

    fn a_core_that_is_cut_short_says_so_and_opens(client) {
        let (_folder, core) = copy_of(our_core());
        let length = fs::metadata(&core).unwrap().len();
        Core::open(&core).cut(length - 65536);
        let mut session = open(client, &[&core], None);
        assert_contains(&log(&session), "cut short by 65536 bytes");
        assert_at_the_fault(&mut session);
    }

    fn the_core_of_every_version_opens(client) {
        let versions: Vec<_> = (1..).take_while(|version| archive(*version).exists()).collect();
        assert_eq!(versions.first(), Some(&1));
        for version in versions {
            let (_folder, core) = unpack(version);
            assert_at_the_fault(&mut open(client, &[&core], None));
        }
    }
}

/// `WAVESTUB_BLESS=1` writes the core of a new version. That of an old one is never rewritten.
#[test]
fn the_current_version_has_a_committed_core() {
    let core = Core::open(our_core());
    let archive = archive(core.get(core.note(elf::SESSION).start));
    if !archive.exists() && std::env::var_os("WAVESTUB_BLESS").is_some() {
        let folder = tempdir().unwrap();
        let [program, whole, small] =
            ["faults", "whole", "core"].map(|name| folder.path().join(name));
        let maps =
            [root(), toolchain()].map(|path| format!("-ffile-prefix-map={}=.", path.display()));
        fs::copy(
            faults().flags(maps.iter().map(String::as_str)).build(),
            &program,
        )
        .unwrap();
        run_to_core(&program, "store", &whole);
        Core::open(&whole).shrink_to(&small);
        let mut tar = Command::new("tar");
        tar.args(["--sparse", "--numeric-owner", "-czf"])
            .arg(&archive)
            .arg("core");
        run(tar.current_dir(&folder)).success();
    }
    assert!(archive.exists(), "run this test with WAVESTUB_BLESS=1");
}

#[test]
fn a_core_gives_the_report_that_the_live_process_did() {
    let text = report(&[our_core()]).success();
    assert_matches(
        &text,
        &format!(r"^Process \d+ \(faults\) got SIGSEGV: {FAULT}"),
    );
    assert_matches(
        &text,
        r"#0 +put at .*\n +where = 0x12345678\n +value = 293\n",
    );
    assert_matches(&text, r"main at .*faults.hip:\d+");
}

#[test]
fn a_core_keeps_a_fault_that_no_wave_shows() {
    let folder = tempdir().unwrap();
    let core = folder.path().join("core");
    let program = Sample::new("queue_faults.cpp")
        .flags(["-lhsa-runtime64"])
        .build();
    run_to_core(&program, "lds", &core);
    assert_matches(
        &report(&[&core]).success(),
        "got SIGABRT: error on queue.*too much LDS",
    );
}

#[test]
fn gdb_alone_reads_the_host_part_of_our_core() {
    let mut gdb = Client::Gdb.command();
    gdb.args(["-batch", "-ex", "thread apply all bt"])
        .arg(faults().build())
        .arg(our_core());
    assert_matches(&run(&gdb).success(), r"main \(argc=2, .*faults.hip:\d+");
}

#[test]
fn the_runtimes_core_finds_the_variant_that_ran() {
    let program = faults().targets(["gfx90a:xnack+", "gfx90a:xnack-"]);
    let [gpucore, _] = dump_alone("variants", &program, WHOLE_GPUCORE);
    let mut session = open(Client::Gdb, &[&gpucore], Some(&program.build()));
    assert_eq!(functions(&mut session), ["put", "store"]);
}

#[test]
fn a_core_that_lacks_its_partner_says_which_is_missing() {
    let host = report(&[&runtime_cores()[1]]);
    assert_matches(&host.stderr, "no GPU state.*gpucore.PID");
    assert_matches(&host.success(), r"got SIGABRT(?s).*main at .*faults.hip");
    let gpu = report(&[whole_gpucore()]);
    assert_matches(&gpu.stderr, "no symbols.*name the program");
    assert_contains(&gpu.success(), "1 wave got SIGSEGV in workgroup (2,0,0)");
}

#[test]
fn the_runtimes_core_is_doubted_under_an_old_abi() {
    let [gpu, host] = runtime_cores();
    let warning = "old ROCm runtime (debug interface 9)";
    assert!(!report(&[gpu, host]).stderr.contains("old ROCm"));
    let (gpucore, (_folder, old)) = (Core::open(gpu), copy_of(host));
    let r_debug = gpucore.get(gpucore.note(elf::AMD_STATE).start + 40);
    let core = Core::open(&old);
    core.set(core.offset_of(r_debug), 9u32);
    assert_contains(&report(&[gpu, &old]).stderr, warning);
}

#[test]
fn a_foreign_file_is_refused_by_name() {
    const MACHINE_AT: u64 = 18;
    const AARCH64: u16 = 183;
    let (folder, core) = unpack(1);
    Core::open(&core).set(MACHINE_AT, AARCH64);
    for (path, cause) in [
        (core, "ELF machine 183"),
        (faults().build(), "not a 64-bit ELF core"),
        (root().join("Cargo.toml"), "not a 64-bit ELF core"),
        (folder.path().join("absent"), "No such file"),
    ] {
        let refusal = report(&[&path]);
        assert_matches(&refusal.stderr, &format!("{}: .*{cause}", path.display()));
        assert_eq!(refusal.status, 1);
    }
}

#[test]
fn a_note_of_a_later_version_is_left_out_and_the_rest_opens() {
    for (kind, rest) in [
        (elf::SESSION, "put at"),
        (elf::CODE_OBJECT, "got SIGSEGV"),
        (elf::AMD_STATE, "host thread"),
    ] {
        let (_folder, path) = unpack(1);
        let core = Core::open(&path);
        core.set(core.note(kind).start, 99u32);
        let opened = report(&[&path]);
        assert_contains(&opened.stderr, "it has version 99");
        assert_contains(&opened.success(), rest);
    }
}

#[test]
fn damage_anywhere_is_survived() {
    let mut random = fastrand::Rng::with_seed(4);
    let (_folder, path) = unpack(1);
    let core = Core::open(&path);
    let survives = |what: String| {
        let opened = report(&[&path]);
        let explained = opened.status == 1 && opened.stderr.starts_with("wavestub: ");
        assert!(opened.status == 0 || explained, "{what}: {opened:?}");
    };
    let notes = core.note_range();
    let mut parts = vec![
        0..64,
        64..notes.start,
        notes.start..core.note(elf::AMD_STATE).start,
    ];
    parts.extend([elf::AMD_STATE, elf::SESSION].map(|kind| core.note(kind)));
    for address in core.queues().into_iter().flatten() {
        parts.push(core.offset_of(address)..core.offset_of(address) + 64);
    }
    for _ in 0..if long() { 3000 } else { 100 } {
        let part = parts[random.usize(..parts.len())].clone();
        let offset = random.u64(part) / 4 * 4;
        let old: u32 = core.get(offset);
        let new = [0, u32::MAX, random.u32(..), old ^ 1 << random.u32(..32)][random.usize(..4)];
        core.set(offset, new);
        survives(format!("{new:#x} at {offset:#x}"));
        core.set(offset, old);
    }
    let mut length = fs::metadata(&path).unwrap().len();
    while length > 0 {
        length = random.u64(length / 4..length);
        core.cut(length);
        survives(format!("cut to {length}"));
    }
}

#[test]
fn a_core_that_does_not_fit_leaves_no_file_and_spares_the_old_one() {
    for (limit, cause) in [
        (
            "mount -t tmpfs -o size=16k none .; cd \"$PWD\"",
            "No space left",
        ),
        ("ulimit -f 16", "ulimit -f"),
    ] {
        let folder = tempdir().unwrap();
        let script = format!(r#"{limit}; echo old >core; "$@"; echo $?; ls -A; cat core"#);
        let mut command = Command::new("unshare");
        command.args(["--mount", "--map-root-user", "sh", "-c", &script, "sh"]);
        command
            .arg(binary("wavestub"))
            .args(["run", "--core", "core"]);
        let job = run(command
            .arg(Sample::new("host.c").build())
            .arg("crash")
            .current_dir(&folder));
        assert_matches(&job.stderr, &format!("no core was written: .*{cause}"));
        assert_eq!(job.stdout, "139\ncore\nold\n");
    }
}
