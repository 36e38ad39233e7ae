//! The daemon under `mpirun` and `ssh`, and reports that were gathered with no Slurm.

use std::fs;
use std::process::Command;

use serde_json::json;
use wavestub_harness::{
    Client, Daemon, Node, Sample, Session, assert_contains, assert_matches, binary, run, scenarios,
    toolchain,
};

use crate::{as_root, words};

scenarios! {
    fn under_mpirun_one_rank_waits_and_the_rest_run(client) {
        let saxpy = Sample::new("saxpy.hip");
        let mut command = Node::default().command("mpirun");
        command.args(["--allow-run-as-root", "--oversubscribe", "-n", "3"]);
        command.arg(binary("wavestub")).args(["--ranks", "1", ":0"]).arg(saxpy.build());
        let daemon = Daemon::start(&command);
        daemon.process.stdout.wait_for(r"(?s)256 right.*256 right");
        let mut session = Session::connect(client, &saxpy.build(), daemon);
        session.run_to(&saxpy.at("y[i] = product"));
        assert_eq!(session.run_to_exit(0).matches("256 of 256 right").count(), 3);
    }
}

#[test]
fn a_session_runs_over_ssh() {
    let (folder, saxpy) = (tempfile::tempdir().unwrap(), Sample::new("saxpy.hip"));
    let at = |name: &str| folder.path().join(name).display().to_string();
    run(Command::new("ssh-keygen").args(["-q", "-N", "", "-t", "ed25519", "-f", &at("key")]))
        .success();
    // ssh starts this sshd itself, on a pipe, with the account and the folder that sshd needs.
    let server = format!(
        r#"mount -t tmpfs none /run; mkdir /run/sshd
        {{ cat /etc/passwd; echo sshd:x:65534:65534::/:/bin/false; }} >/run/passwd
        mount --bind /run/passwd /etc/passwd
        exec {}/servers/usr/sbin/sshd -i -e -f /dev/null -h {key} \
            -o AuthorizedKeysFile={key}.pub -o StrictModes=no -o UsePAM=no"#,
        toolchain().display(),
        key = at("key")
    );
    fs::write(at("server"), server).unwrap();
    let proxy = words(as_root("unshare").args(["--mount", "sh", &at("server")])).join(" ");
    let options =
        "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\nBatchMode yes\nUser root";
    fs::write(
        at("config"),
        format!(
            "{options}\nIdentityFile {}\nProxyCommand {proxy}\n",
            at("key")
        ),
    )
    .unwrap();
    let daemon = words(
        Node::default()
            .command(binary("wavestub"))
            .arg("-")
            .arg(saxpy.build()),
    );
    let target = format!(
        "target remote | ssh -F {} node {}",
        at("config"),
        daemon.join(" ")
    );
    let stop = format!("break {}", saxpy.at("y[i] = product"));
    let mut gdb = Client::Gdb.command();
    gdb.arg("-batch");
    for command in [
        "set sysroot /",
        &target,
        &stop,
        "continue",
        "print n",
        "delete",
        "continue",
    ] {
        gdb.args(["-ex", command]);
    }
    let gdb = run(&gdb);
    assert_contains(&gdb.stderr, "256 of 256 right");
    assert_matches(
        &gdb.stdout,
        r"(?s)wave .* hit Breakpoint 1.*= 256\n.*exited normally",
    );
}

#[test]
fn reports_from_files_are_merged_and_a_bad_one_is_named() {
    let report = |rank: u32, line: u32| {
        let frames = json!([{"function": "solve\u{1b}", "file": "a.hip", "line": line}]);
        let group = json!({"state": "running", "waves": 4, "frames": frames});
        json!({"version": 1, "rank": rank, "host": "n", "groups": [group]}).to_string() + "\n"
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    let merge = |text: String| {
        fs::write(&file, text).unwrap();
        run(Command::new(binary("wavestub"))
            .args(["snapshot", "--merge"])
            .arg(file.path()))
    };
    let tree = merge(
        (0..100)
            .map(|rank| report(rank, if rank == 42 { 9 } else { 7 }))
            .collect(),
    );
    assert_contains(
        &tree.success(),
        "+- rank 42, 4 waves\n|  solve\\u{1b} at a.hip:9\n`- 99 ranks (0-41,43-99), 396 waves\n",
    );
    assert_contains(
        &merge(report(1, 7).repeat(2)).stderr,
        ":2: there is a second report of rank 1",
    );
    assert_contains(&merge("[".into()).stderr, ":1: this is no report");
}
