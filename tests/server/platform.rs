//! lldb's platform mode, on the debugger's own port.

use std::path::Path;

use wavestub_harness::{
    Client, Daemon, Launch, Node, Sample, Session, assert_contains, assert_matches, binary,
};

use crate::Job;

/// Connects, with fetched files kept in `cache`.
fn connect(daemon: Daemon, cache: &Path) -> Session {
    let port = daemon.port;
    let mut session = Session::open(Client::Lldb, &[], None, daemon);
    session.command(&format!(
        "settings set platform.module-cache-directory {}",
        cache.display()
    ));
    session.command("platform select remote-linux");
    let answer = session.command(&format!("platform connect connect://localhost:{port}"));
    assert_contains(&answer, "Connected: yes");
    session
}

#[test]
fn connecting_finds_the_waiting_process_and_fetches_its_program() {
    // lldb takes a local file in place of one whose build id it has.
    let saxpy = Sample::new("saxpy.hip").flags(["-Wl,--build-id=none"]);
    let cache = tempfile::tempdir().unwrap();
    let mut session = connect(Launch::new(saxpy.build()).start(), cache.path());
    session.run_to(&saxpy.at("y[i] = product"));
    assert_eq!(session.integer("n"), 256);
    assert_contains(
        &session.command("image list"),
        &cache.path().display().to_string(),
    );
    assert_contains(&session.run_to_exit(0), "256 of 256 right");
}

#[test]
fn a_program_is_sent_over_and_launched() {
    let (saxpy, folder) = (Sample::new("saxpy.hip"), tempfile::tempdir().unwrap());
    let mut command = Node::default().command(binary("wavestub"));
    let daemon = Daemon::start(command.args(["--multi", ":0"]).current_dir(&folder));
    let mut session = connect(daemon, &folder.path().join("cache"));
    session.command(&format!("target create {}", saxpy.build().display()));
    session.break_at(&saxpy.at("y[i] = product"));
    assert_contains(&session.command("run 100"), "stop reason = breakpoint 1");
    assert_eq!(session.integer("n"), 100);
    assert!(folder.path().join("saxpy").exists());
    session.delete_all();
    session.resume();
    session.daemon.process.stdout.wait_for("100 of 100 right");
}

#[test]
fn a_process_is_listed_and_attached_to() {
    let mut job = Job::start("hang");
    let mut session = connect(job.daemon("--multi :0").0, &job.path("cache"));
    assert_matches(
        &session.command("platform process list -n job"),
        &format!(r"^{} .* job", job.pid),
    );
    session.command(&format!("process attach --pid {}", job.pid));
    let wave = session.waves().remove(0);
    session.select(&wave);
    assert_eq!(session.frame().function, "stuck");
    session.command("detach");
    job.assert_right();
}

#[test]
fn a_files_digest_is_the_one_that_lldb_computes() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    std::fs::write(&path, "abc").unwrap();
    let daemon = Daemon::start(&crate::wavestub(&["--multi", ":0"]));
    let reply = wavestub_harness::Remote::connect(&daemon)
        .request(format!("vFile:MD5:{}", hex::encode(path.to_str().unwrap())));
    // RFC 1321's digest of "abc", with each half as a little-endian number.
    assert_eq!(reply, "F,b04fd23c98500190727fe1287d3f96d6");
}
