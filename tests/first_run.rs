//! What a new user runs: `doctor`, `selftest`, the library's example and the tutorial.

use std::fs;
use std::io::{Read, Write};
use std::path::Path;
use std::process::Command;

use wavestub_arch::Target;
use wavestub_harness::{
    Client, Daemon, Finished, Node, Sample, assert_contains, assert_matches, binary, captures,
    has_compiler, known_relative, long, rocm, root, run, status_after_fault, toolchain, wave_size,
};

fn wavestub(node: &Node, words: &[&str]) -> Finished {
    wavestub_with(node, &rocm(), words)
}

fn wavestub_with(node: &Node, runtime: &str, words: &[&str]) -> Finished {
    let home = toolchain().join(format!("rocm-{runtime}"));
    let loader = home.join("lib/ld-linux-x86-64.so.2");
    if !loader.exists() {
        return run(node
            .command(binary("wavestub"))
            .args(words)
            .env("ROCM_PATH", home));
    }
    // This runtime needs the newer libc that it brings, so a copy of the daemon asks for its loader.
    let folder = tempfile::tempdir().unwrap();
    let mut image = fs::read(binary("wavestub")).unwrap();
    let at = memchr::memmem::find(&image, b"/lib64/ld-linux").unwrap();
    image[at..at + 7].copy_from_slice(b"loader\0");
    fs::write(folder.path().join("image"), image).unwrap();
    std::os::unix::fs::symlink(loader, folder.path().join("loader")).unwrap();
    // A file that this process has written could still be open in another test's new child.
    run(Command::new("install")
        .args(["image", "wavestub"])
        .current_dir(&folder))
    .success();
    let libraries = format!("LD_LIBRARY_PATH={}/lib", home.display());
    run(node
        .command("env")
        .args([&libraries, "./wavestub"])
        .args(words)
        .current_dir(&folder))
}

#[test]
fn doctor_names_what_the_driver_the_gpu_and_the_runtime_lack() {
    let lacks = |report: &str| captures(report, r"^lacks +(.*)").join("\n");
    let old = wavestub_with(&Node::with("gfx1100"), "6.1.0", &["doctor"]).success();
    for lack in [
        "driver, the page of the last fault",
        "driver, a list of buffers",
        r"gfx1100\), precise memory mode",
        r"gfx1100\), cooperative",
        "runtime, cores of its own",
    ] {
        assert_matches(&lacks(&old), lack);
    }
    let kind = Node::with("gfx942").flags(["--driver-with", "last-fault,gem-mappings"]);
    let new = wavestub(&kind, &["doctor"]).success();
    assert_matches(&lacks(&new), r"\AGPU 0 .*, precise ALU mode.*\z");
    assert_matches(&new, "^ok +runtime: debug interface 1[01]");
}

#[test]
fn doctor_passes_a_sound_node() {
    let report = wavestub(&Node::with("gfx90a,gfx1100"), &["doctor"]).success();
    for check in [
        "ptrace policy",
        "/dev/dri/renderD129",
        "driver: interface 1.16",
        "GPU 1 .*gfx1100",
    ] {
        assert_matches(&report, &format!("^ok +{check}"));
    }
}

#[test]
fn doctor_gives_each_failure_its_cure() {
    for (node, cure) in [
        (Node::bare(), "driver: no AMD GPU.*load the amdgpu driver"),
        (
            Node::default().flags(["--no-permission"]),
            "driver: .*join the group",
        ),
        (
            Node::default().flags(["--driver", "1.12"]),
            "driver: .*Linux 6.5",
        ),
        (
            Node::with("gfx906:old-firmware"),
            "GPU 0 .*update the amdgpu firmware",
        ),
        (
            Node::with("gfx1100,gfx1036"),
            "GPU 1 .*not among the targets",
        ),
    ] {
        let report = wavestub(&node, &["doctor"]);
        assert_matches(&report.stdout, &format!("^FAILED +{cure}"));
        assert_eq!(report.status, 1);
    }
    let mut limited = Node::default().command("prlimit");
    let report = run(limited
        .arg("--nofile=64")
        .arg(binary("wavestub"))
        .arg("doctor"));
    assert_matches(&report.stdout, "^FAILED +open files: only 64.*ulimit -n");
}

#[test]
fn selftest_passes_on_every_family() {
    let mut chips: Vec<_> = Target::chips()
        .filter(|it| known_relative(it.name) == it.name)
        .collect();
    if !long() {
        chips.dedup_by_key(|chip| chip.family);
    }
    for chip in chips {
        let report = wavestub(&Node::with(chip.name), &["selftest"]).success();
        assert_eq!(
            captures(&report, &format!(r"^ok +GPU 0 \({chip}\), [^p]|^ok .*, pr")).len(),
            16,
            "{report}"
        );
        assert_matches(
            &report,
            r"^ok .*interpreter.* (?:[7-9]\d|1\d\d) kinds of instructions agree",
        );
        assert_matches(&report, "^(ok|lacks) .*pool memory");
        assert_matches(&report, "^ok +register write and detach");
    }
}

#[test]
fn what_selftest_saves_of_several_gpus_is_replayed_with_none() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("report");
    let path = path.to_str().unwrap();
    let node = Node::with("gfx942:cus=8,gfx1036,gfx1100:cus=2");
    let live = wavestub(&node, &["selftest", "--save", path]);
    assert_contains(&live.stderr, "a gfx1036 is left out");
    let (live, replayed) = (
        live.success(),
        wavestub(&Node::bare(), &["selftest", "--replay", path]).success(),
    );
    assert_eq!(replayed.lines().count(), 12);
    assert_contains(&live, &replayed);

    // The saved values are what is checked: spoil a vector register in the save area.
    let (mut bytes, v20) = (
        fs::read(path).unwrap(),
        [404u32, 405, 406].map(u32::to_le_bytes).concat(),
    );
    for at in memchr::memmem::find_iter(&bytes, &v20).collect::<Vec<_>>() {
        bytes[at + 4] = 0;
    }
    fs::write(path, bytes).unwrap();
    let spoiled = wavestub(&Node::bare(), &["selftest", "--replay", path]);
    assert_matches(
        &spoiled.stdout,
        "^FAILED .*vector register: it holds 256, and should hold 405",
    );
    assert_eq!(spoiled.status, 1);
}

#[test]
fn selftest_names_what_it_lacks() {
    assert_contains(
        &wavestub(&Node::bare(), &["selftest"]).stderr,
        "wavestub doctor",
    );
    let alone = run(Node::default()
        .command(binary("wavestub"))
        .arg("selftest")
        .env_remove("ROCM_PATH"));
    assert_contains(&alone.stderr, "install ROCm, or set ROCM_PATH");
    assert_eq!(alone.status, 1);
}

/// `WAVESTUB_BLESS=1` writes them anew. Those that need LLVM 23 are compiled only on ROCm 7.
#[test]
fn the_selftests_code_objects_are_fresh() {
    let folder = root().join("src/selftest");
    let path = folder.join("kernels.gz");
    let mut kept = Vec::new();
    flate2::read::GzDecoder::new(fs::File::open(&path).unwrap())
        .read_to_end(&mut kept)
        .unwrap();
    let (mut fresh, mut rest) = (Vec::new(), &kept[..]);
    for chip in Target::chips() {
        let length = rest
            .first_chunk()
            .map_or(0, |it| 4 + u32::from_le_bytes(*it));
        let old = rest.split_off(..length as usize).unwrap();
        if !has_compiler(chip.name) {
            assert!(!old.is_empty(), "{chip} has none");
            fresh.extend(old);
            continue;
        }
        let built = Sample::new(folder.join("kernel.cl")).targets([chip.name]);
        let built = built
            .flags(["-g0", "-O1", "-nogpulib", "-fno-ident"])
            .build();
        let bare = built.with_extension("bare");
        run(Command::new("llvm-objcopy-22")
            .arg("--remove-section=.comment")
            .args([&built, &bare]))
        .success();
        let code = fs::read(bare).unwrap();
        fresh.extend((code.len() as u32).to_le_bytes().into_iter().chain(code));
    }
    if std::env::var_os("WAVESTUB_BLESS").is_some() {
        let file = fs::File::create(&path).unwrap();
        flate2::write::GzEncoder::new(file, flate2::Compression::best())
            .write_all(&fresh)
            .unwrap();
    } else {
        assert!(
            kept == fresh,
            "run this test with WAVESTUB_BLESS=1 WAVESTUB_ROCM=7"
        );
    }
}

#[test]
fn the_librarys_example_sees_each_wave_and_a_fault() {
    let trace = |sample: &Sample, place: &str, argument: &str| {
        let mut command =
            Node::default().command(binary("wavestub").with_file_name("examples/trace"));
        run(command
            .arg(sample.at(place))
            .arg(sample.build())
            .arg(argument))
    };
    let lines = trace(&Sample::new("saxpy.hip"), "y[i] = product", "200").success();
    let active = captures(
        &lines,
        r"^wave \d+ of workgroup \[[01], 0, 0\]: (\d+) lanes",
    );
    assert_eq!(active.len(), 200usize.div_ceil(wave_size()));
    assert_eq!(
        active
            .iter()
            .map(|it| it.parse::<u32>().unwrap())
            .sum::<u32>(),
        200
    );
    let faulted = trace(&Sample::new("faults.hip"), "own += 20", "store");
    assert_contains(&faulted.stdout, "fault: memory violation");
    assert_eq!(faulted.status, status_after_fault());
}

#[test]
fn the_man_page_and_the_completions_know_the_flags() {
    assert_contains(
        &wavestub(&Node::bare(), &["script", "man"]).success(),
        r"\-\-on\-lost\-client",
    );
    let complete = r#"source <("$0" script bash); COMP_WORDS=(wavestub --on-l); COMP_CWORD=1
        _wavestub wavestub --on-l wavestub; echo "${COMPREPLY[@]}""#;
    let mut bash = Command::new("bash");
    assert_eq!(
        run(bash.args(["-c", complete]).arg(binary("wavestub"))).success(),
        "--on-lost-client\n"
    );
}

/// The commands that follow `prompt` in a page's blocks, each with the lines shown after it.
fn typed<'a>(page: &'a str, prompt: &str) -> Vec<(&'a str, Vec<&'a str>)> {
    let mut commands: Vec<(_, Vec<_>)> = Vec::new();
    for block in page
        .split("```")
        .skip(1)
        .step_by(2)
        .filter(|it| it.contains(&format!("\n{prompt}")))
    {
        for line in block.lines().skip(1) {
            match (line.strip_prefix(prompt), commands.last_mut()) {
                (Some(command), _) => commands.push((command, Vec::new())),
                (None, Some((_, shown))) => shown.push(line),
                (None, None) => {}
            }
        }
    }
    commands
}

/// Requires the shown lines to be in `output` in their order. `…` stands for any text.
#[track_caller]
fn assert_shown<'a>(output: &str, shown: impl IntoIterator<Item = &'a str>) {
    let mut rest = output;
    for piece in shown
        .into_iter()
        .flat_map(|line| line.split('…'))
        .map(str::trim)
    {
        let found = rest.split_once(piece);
        rest = found
            .unwrap_or_else(|| panic!("no {piece:?} in its place in:\n{output}"))
            .1;
    }
}

/// Starts `daemon`, types a page's commands at gdb, and requires what the page shows.
#[track_caller]
fn assert_session(page: &str, daemon: &Command, program: &str) {
    let (mut gdb, session) = (Client::Gdb.command(), typed(page, "(gdb) "));
    gdb.args(["-batch", program])
        .current_dir(daemon.get_current_dir().unwrap());
    let daemon = Daemon::start(daemon);
    for (command, _) in &session {
        gdb.args(["-ex", &command.replace("PORT", &daemon.port.to_string())]);
    }
    let output = wavestub_harness::Process::spawn_merged(&gdb)
        .finish()
        .success();
    assert_shown(&output, session.into_iter().flat_map(|(_, shown)| shown));
}

#[test]
fn the_tutorials_commands_give_what_it_shows() {
    let page = fs::read_to_string(root().join("docs/tutorial.md")).unwrap();
    let folder = tempfile::tempdir().unwrap();
    fs::copy(
        root().join("examples/smooth.hip"),
        folder.path().join("smooth.hip"),
    )
    .unwrap();
    let tools = [
        binary("wavestub").parent().map(Path::to_owned).unwrap(),
        root().join("scripts"),
    ];
    binary("wavesim");
    let path = format!(
        "{}:{}:{}",
        tools[0].display(),
        tools[1].display(),
        std::env::var("PATH").unwrap()
    );
    let commands = typed(&page, "$ ");
    assert!(commands.len() > 5);
    for (line, shown) in commands {
        let mut shell = Command::new("bash");
        shell
            .args(["-c", &line.replace(":2345", ":0")])
            .current_dir(&folder)
            .env_remove("WAVESTUB_ROCM")
            .env("PATH", &path);
        if !line.contains(":2345") {
            let finished = run(&shell);
            assert_shown(&(finished.stderr + &finished.stdout), shown);
            continue;
        }
        assert_session(&page.replace(":2345", ":PORT"), &shell, "./smooth");
    }
}

#[test]
fn the_readmes_session_can_be_pasted() {
    let page = fs::read_to_string(root().join("README.md")).unwrap();
    let (shell, session) = page.split_once("\n(gdb) ").unwrap();
    let commands = typed(shell, "$ ");
    let [(export, _), others @ .., (daemon_line, _), (gdb_line, _)] = &commands[..] else {
        panic!("{commands:?}");
    };
    // The top of a checkout in which the demo has run.
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("target")).unwrap();
    let built = binary("wavesim").with_file_name("");
    for (real, name) in [
        (root().join("scripts"), "scripts"),
        (root().join("tests"), "tests"),
        (root().join("examples"), "examples"),
        (built, "target/debug"),
    ] {
        std::os::unix::fs::symlink(real, folder.path().join(name)).unwrap();
    }
    let in_bash = |line: &str| {
        let mut bash = Command::new("bash");
        bash.args(["-c", &format!("{export}\n{line}\nwait")])
            .current_dir(&folder);
        bash
    };
    for (line, shown) in others {
        assert_shown(&run(&in_bash(line)).stderr, shown.iter().copied());
    }
    let bash = in_bash(&daemon_line.replace(":1234", ":0"));
    let block = format!("```\n(gdb) {}", session.replace(":1234", ":PORT"));
    assert_session(&block, &bash, gdb_line.strip_prefix("gdb ").unwrap());
}

#[test]
fn a_plain_cargo_test_installs_nothing_and_names_the_script_that_does() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("scripts")).unwrap();
    let setup = folder.path().join("scripts/setup");
    fs::copy(root().join("scripts/setup"), &setup).unwrap();
    let mut bash = Command::new("bash");
    let refusal = run(bash
        .arg(setup)
        .env_remove("WAVESTUB_SUDO")
        .env("CARGO_MANIFEST_DIR", root()));
    assert_matches(&refusal.stderr, "is missing: run `.*scripts/setup`");
    assert_eq!(refusal.status, 1);
}

#[test]
fn doctor_tells_root_in_a_container_that_it_may_not_trace() {
    let script = r#"mount -t tmpfs none /proc/sys/kernel && cd /proc/sys/kernel && mkdir yama &&
        echo 2 >yama/ptrace_scope && setpriv --bounding-set "$1" "$0" doctor"#;
    for (capability, verdict) in [("+sys_ptrace", "are allowed"), ("-sys_ptrace", "--cap-add")] {
        let mut command = Command::new("unshare");
        command.args(["--mount", "--map-root-user", "sh", "-c", script]);
        let said = run(command.arg(binary("wavestub")).arg(capability)).stdout;
        assert_matches(&said, &format!("ptrace policy.*{verdict}"));
    }
}
