//! Kinds of link, and who may use them.

use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use wavestub_harness::{
    Client, Daemon, Finished, Node, Process, Sample, Session, assert_contains, assert_matches,
    binary, run, scenarios,
};

use crate::{LOCAL, family, on_host, wavestub};

fn batch(commands: &[&str]) -> Finished {
    let mut gdb = Client::Gdb.command();
    gdb.arg("-batch");
    for command in commands {
        gdb.args(["-ex", command]);
    }
    run(&gdb)
}

scenarios! {
    fn a_unix_socket_is_private_and_goes_with_the_daemon(client) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a socket");
        // What a killed daemon leaves.
        drop(std::os::unix::net::UnixListener::bind(&path).unwrap());
        let comm = format!("unix:{}", path.display());
        let process = Process::spawn(wavestub(&[&comm]).arg(family().build()).arg("leaf"));
        process.stderr.wait_for("Listening on /");
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o600);
        let daemon = Daemon { process, port: 0 };
        let mut session = Session::open(client, client.pick(LOCAL, &[]), Some(&family().build()), daemon);
        let path_text = path.display();
        session.either(
            &format!("target remote {path_text}"),
            &format!("process connect -p gdb-remote 'unix-connect://{path_text}'"),
        );
        session.run_to("in_both");
        session.run_to_exit(51);
        assert!(!path.exists());
    }

    fn ipv6_works(client) {
        let daemon = Daemon::start(wavestub(&["[::1]:0"]).arg(family().build()).arg("leaf"));
        let place = format!("[::1]:{}", daemon.port);
        let mut session = Session::open(client, client.pick(LOCAL, &[]), Some(&family().build()), daemon);
        session.either(&format!("target remote {place}"), &format!("gdb-remote {place}"));
        session.run_to_exit(51);
    }

    fn silent_peers_and_a_second_debugger_do_not_get_in_the_owners_way(client) {
        let daemon = on_host(&["leaf"]).start();
        let port = daemon.port;
        let connect = || TcpStream::connect(("127.0.0.1", port)).unwrap();
        let _silent: Vec<_> = (0..40).map(|_| connect()).collect();
        drop(connect());
        let mut session = Session::connect(client, &family().build(), daemon);
        let second = batch(&[&format!("target remote localhost:{port}")]);
        assert_contains(&second.stderr, "another debugger is connected");
        session.run_to("in_both");
        session.run_to_exit(51);
    }
}

#[test]
fn the_client_needs_no_copy_of_the_program() {
    let daemon = on_host(&["leaf"]).start();
    let connect = format!("target remote localhost:{}", daemon.port);
    let gdb = batch(&[&connect, "break in_both", "continue", "continue"]);
    assert_matches(
        &gdb.stdout,
        r"(?s)from target:/.*family.*in_both \(who=50\).*code 063",
    );
}

#[test]
fn standard_streams_carry_a_session() {
    let saxpy = Sample::new("saxpy.hip");
    let mut node = Node::default().command(binary("wavestub"));
    node.arg("-").arg(saxpy.build());
    let words = [node.get_program()].into_iter().chain(node.get_args());
    let words: Vec<_> = words.map(|word| word.to_str().unwrap()).collect();
    let gdb = batch(&[
        "set sysroot /",
        &format!("target remote | {}", words.join(" ")),
        &format!("break {}", saxpy.at("y[i] = product")),
        "continue",
        "print n",
        "delete",
        "continue",
    ]);
    assert_matches(
        &gdb.stdout,
        r"(?s)wave .* hit Breakpoint 1.*= 256\n.*exited normally",
    );
    assert_contains(&gdb.stderr, "256 of 256 right");
}

#[test]
fn files_go_both_ways() {
    let folder = tempfile::tempdir().unwrap();
    let [first, remote, back] = ["first", "remote", "back"].map(|it| folder.path().join(it));
    let mut bytes = vec![0; 300_000];
    fastrand::Rng::with_seed(5).fill(&mut bytes);
    fs::write(&first, &bytes).unwrap();
    let mut session = on_host(&[]).debug(Client::Gdb);
    session.command(&format!(
        "remote put {} {}",
        first.display(),
        remote.display()
    ));
    session.command(&format!(
        "remote get {} {}",
        remote.display(),
        back.display()
    ));
    assert!(fs::read(back).unwrap() == bytes);
    let delete = format!("remote delete {}", remote.display());
    session.command(&delete);
    assert_contains(&session.command(&delete), "No such file");
}

#[test]
fn another_user_is_refused_and_the_owner_is_told_how_to_connect() {
    let daemon = on_host(&["leaf"]).start();
    let port = daemon.port;
    daemon
        .process
        .stderr
        .wait_for(&format!("user and root.*target remote localhost:{port}"));
    for address in ["127.0.0.1", "::1"] {
        let mut stranger = wavestub_harness::as_root("setpriv");
        stranger.args(["--reuid=65534", "bash", "-c"]);
        let ask = format!("exec 3<>/dev/tcp/{address}/{port}; printf '$qC#b4' >&3; cat <&3");
        assert_eq!(run(stranger.arg(ask)).stdout, "");
        let refusal = format!(r"refused a connection from host {address}.*user 65534");
        daemon.process.stderr.wait_for(&refusal);
    }
    Session::connect(Client::Gdb, &family().build(), daemon).run_to_exit(51);
}

#[test]
fn another_machine_gets_in_only_if_it_is_allowed() {
    let refusal = run(wavestub(&["0.0.0.0:0"]).arg(family().build()));
    assert_contains(&refusal.stderr, "--allow HOST-OR-CIDR");
    let refusal = run(&wavestub(&["--allow", "10.0.0.0/33", "--multi", ":0"]));
    assert_contains(&refusal.stderr, "no network such as");
    // Two network namespaces, of which the second takes one address and then another.
    let script = r#"set -e; daemon=$1 program=$2; PATH=$PATH:/usr/sbin
        unshare --net sleep 1000 & other=$!
        while [ "$(readlink /proc/$other/ns/net)" = "$(readlink /proc/$$/ns/net)" ]; do :; done
        there="nsenter --net --target $other"
        ip link add name near type veth peer name far netns $other
        ip address add 10.9.0.1/24 dev near; ip link set near up; $there ip link set far up
        "$daemon" --allow 10.9.0.64/26 10.9.0.1:5000 "$program" leaf &
        for host in 2 70; do
            $there ip address flush dev far; $there ip address add 10.9.0.$host/24 dev far
            $there gdb -nx -batch -ex 'set sysroot /' -ex 'target remote 10.9.0.1:5000' -ex continue || true
        done
        kill $other"#;
    let mut command = Command::new("unshare");
    command.args(["--net", "--map-root-user", "sh", "-c", script, "sh"]);
    let outcome = run(command.arg(binary("wavestub")).arg(family().build()));
    assert_matches(
        &outcome.stderr,
        r"(?s)not encrypted.*host 10.9.0.2, .*no --allow.*from host 10.9.0.70",
    );
    assert_eq!(outcome.stdout.matches("exited with code 063").count(), 1);
}
