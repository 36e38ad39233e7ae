//! Files whose names have spaces, or are not UTF-8.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use wavestub_harness::{
    Client, Daemon, Launch, Node, Sample, Session, assert_contains, assert_matches, binary, root,
    run, scenarios,
};

use crate::wavestub;

#[test]
fn a_name_that_is_not_utf8_is_like_any_other() {
    let top = tempfile::tempdir().unwrap();
    let folder = top.path().join(OsStr::from_bytes(b"caf\xe9"));
    fs::create_dir(&folder).unwrap();
    let (program, core) = (
        folder.join("faults"),
        folder.join(OsStr::from_bytes(b"\xff.core")),
    );
    run(Command::new("cp")
        .arg(Sample::new("faults.hip").build())
        .arg(&program))
    .success();

    let mut command = Node::default().command(binary("wavestub"));
    let live = run(command
        .args(["run", "--core"])
        .arg(&core)
        .arg("--")
        .arg(&program)
        .arg("store"))
    .stderr;
    let dumped = run(wavestub(&["snapshot", "--core"]).arg(&core)).success();
    for report in [live, dumped] {
        assert_matches(
            &report,
            r"(?s)store at \S*faults.hip.*main at \S*faults.hip",
        );
    }

    let daemon = Launch::new(&program).args(["store"]).start();
    let connect = format!("target remote localhost:{}", daemon.port);
    let mut session = Session::open(Client::Gdb, crate::LOCAL, None, daemon);
    session.command(&connect);
    session.run_to("main");
    session.run_to(&Sample::new("faults.hip").at("cells[i] = put(target, i)"));
    assert!(session.thread().is_wave());
}

scenarios! {
    fn commands_take_quoted_names(client) {
        let folder = tempfile::tempdir().unwrap();
        let (source, original) = (folder.path().join("sax py.hip"), root().join("tests/kernels/saxpy.hip"));
        fs::copy(&original, &source).unwrap();
        let sample = Sample::new(source).flags([format!("-I{}", original.with_file_name("").display()).as_str()]);
        // The HIP runtime finds no kernels in a program whose own name has a space.
        let program = folder.path().join("saxpy");
        run(Command::new("cp").arg(sample.build()).arg(&program)).success();
        let mut command = Node::default().command(binary("wavestub"));
        let daemon = Daemon::start(command.arg(":0").arg(&program).current_dir(&folder));
        let mut session = Session::connect(client, &program, daemon);
        let place = sample.at("y[i] = product");
        session.monitor(&format!("break '{place}' if i == 200"));
        assert_contains(&session.resume().text, "monitor breakpoint 1 hit");
        let waves = session.monitor(&format!("info waves at '{place}' --json"));
        assert_contains(&waves, "\"function\":\"saxpy\"");
        session.monitor("core 'a b'");
        assert!(folder.path().join("a b").exists());
    }
}
