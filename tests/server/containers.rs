//! Attaching from outside to a job whose files are only in its own mount namespace.

use std::fs;

use wavestub_harness::{
    Client, Daemon, Node, Process, Sample, Session, assert_contains, assert_matches, binary, rocm,
    toolchain,
};

/// Starts a job whose runtime and libc are reached by absolute links into `inside`, a folder that is
/// empty for everyone else, and then attaches a daemon.
const SCRIPT: &str = r#"set -e
    export inside=$PWD/inside runtime=$1 job=$2
    unshare --mount --map-root-user sh -ec '
        mount -t tmpfs none "$inside"
        cd "$inside"; mkdir real links real/runtime
        mount --rbind "$runtime" real/runtime
        cp "$job" real/job
        ldd real/job | while read -r name _ file _; do
            case $file in
            "$runtime"/*) ln -s "$inside/real/runtime${file#"$runtime"}" "links/$name" ;;
            */libc.so.6) cp "$file" real; ln -s "$inside/real/$name" links ;;
            esac
        done
        LD_PRELOAD="$LD_PRELOAD $(echo "$inside"/links/*)" exec real/job "$inside/../end" hang
    ' >job.log &
    until grep -q runs job.log; do sleep 0.05; done
    "$3" --debug --attach :0 $!
    wait; cat job.log"#;

#[test]
fn symbols_thread_locals_and_disassembly_come_from_the_container() {
    let (folder, program) = (tempfile::tempdir().unwrap(), Sample::new("job.hip").build());
    fs::create_dir(folder.path().join("inside")).unwrap();
    let mut command = Node::default().command("sh");
    command.args(["-c", SCRIPT, "sh"]).current_dir(&folder);
    command.args([
        toolchain().join(format!("rocm-{}", rocm())),
        program.clone(),
        binary("wavestub"),
    ]);
    // With its default sysroot, gdb fetches each file through the daemon.
    let flags = ["-iex", "set auto-solib-add off"];
    let mut session = Session::connect_with(Client::Gdb, &flags, &program, Daemon::start(&command));
    assert_matches(
        &session.command("sharedlibrary libc.so"),
        r"(loaded for|symbols from) target:.*/inside/links/libc.so.6",
    );
    assert_contains(&session.command("bt"), "nanosleep");
    assert_matches(&session.command("print &errno"), r"\*\) 0x7");
    let wave = session.waves().remove(0);
    session.select(&wave);
    assert_contains(&session.monitor("disassemble"), "s_waitcnt");
    let daemon: &Process = &session.daemon.process;
    daemon
        .stderr
        .wait_for(r"disassembl.*/inside/real/runtime/.*libamd_comgr");
    let pid = daemon.stderr.wait_for(r"pid = (\d+)");
    session.command("detach");
    let report = wavestub_harness::run(&crate::wavestub(&["snapshot", "--json", &pid])).success();
    assert_matches(&report, r#"nanosleep"[^}]*/inside/[^"]*libc.so.6"#);
    fs::write(folder.path().join("end"), "").unwrap();
    assert_contains(&session.quit().stdout, "ends with 0 wrong");
}
