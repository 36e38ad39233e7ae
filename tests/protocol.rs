//! Packets that gdb and lldb cannot be made to send: bad ones, and rare ones.

use wavestub_harness::{Daemon, Launch, Node, Remote, Sample, assert_contains, assert_matches};

fn connect(args: &[&str]) -> (Daemon, Remote) {
    let launch = Launch::new(Sample::new("host.c").build());
    let daemon = launch.args(args).on(Node::bare()).start();
    let mut remote = Remote::connect(&daemon);
    remote.request("qSupported:multiprocess+;swbreak+;error-message+");
    (daemon, remote)
}

fn assert_runs_to_its_end(mut daemon: Daemon, mut remote: Remote) {
    assert_matches(&remote.request("vCont;c"), "^W00;process:");
    drop(remote);
    assert_eq!(daemon.process.finish().success(), "total 24\n");
}

#[test]
fn a_malformed_packet_gets_an_error_and_the_session_goes_on() {
    let (daemon, mut remote) = connect(&[]);
    for packet in [
        "mzz,4",
        "m1000",
        "m0,4",
        "M1000,4:zz",
        "X1000",
        "G00",
        "pzz",
        "pffff",
        "P0=1",
        "Hgzz",
        "Hgp1.1",
        "Z0,1",
        "Z0,0,1",
        "Z0,1000,1;X9,22",
        "vCont;",
        "vCont;x",
        "vCont;C99",
        "vCont;s:p1.1",
        "qRcmd,zz",
        "qXfer:threads:read::zz,1",
        "qXfer:features:read:nothing.xml:0,10",
        "m\u{e9},1",
    ] {
        let reply = remote.request(packet);
        assert!(reply.starts_with('E'), "{packet} got {reply:?}");
    }
    assert_contains(&remote.request("Z0,zz,1"), "expected a hexadecimal number");
    assert_runs_to_its_end(daemon, remote);
}

#[test]
fn an_unknown_packet_gets_the_empty_reply() {
    let (daemon, mut remote) = connect(&[]);
    for packet in [
        &b""[..],
        b"vMustReplyEmpty",
        b"qNothing",
        b"\xff\xfe",
        b"Z9,0,0",
    ] {
        assert_eq!(remote.request(packet), "");
    }
    assert_runs_to_its_end(daemon, remote);
}

#[test]
fn a_bad_checksum_is_refused_and_a_refused_reply_is_sent_again() {
    let (daemon, mut remote) = connect(&[]);
    remote.send_raw(b"$qC#00");
    assert_eq!(remote.receive_byte(), b'-');
    let reply = remote.request("qC");
    remote.send_raw(b"-");
    assert_eq!(remote.receive(), reply);
    assert_runs_to_its_end(daemon, remote);
}

#[test]
fn an_oversized_packet_is_refused_with_the_limit() {
    let (daemon, mut remote) = connect(&[]);
    assert_contains(&remote.request(vec![b'm'; 1 << 20]), "131072");
    assert_runs_to_its_end(daemon, remote);
}

#[test]
fn a_step_may_name_any_thread_and_needs_no_default_action() {
    let (daemon, mut remote) = connect(&[]);
    let thread = remote.request("qC")[2..].to_owned();
    for packet in ["vCont;s:0", &format!("vCont;s:{thread}"), "s"] {
        assert_contains(&remote.request(packet), &format!("T05thread:{thread};"));
    }
    assert_runs_to_its_end(daemon, remote);
}

#[test]
fn thread_events_tell_of_each_start_and_end_with_real_pids() {
    let (daemon, mut remote) = connect(&["threads"]);
    let pid = daemon.process.stderr.wait_for(r"pid = (\d+)");
    let process = format!("p{:x}.", pid.parse::<u32>().unwrap());
    assert_eq!(remote.request("QThreadEvents:1"), "OK");
    let (mut started, mut ended) = (0, 0);
    loop {
        let reply = remote.request("vCont;c");
        if reply.starts_with('W') {
            break;
        }
        assert_contains(&reply, &process);
        started += usize::from(reply.contains("create:"));
        ended += usize::from(reply.starts_with('w'));
    }
    assert_eq!((started, ended), (4, 4));
}

#[test]
fn a_threads_name_comes_as_extra_information() {
    let (_daemon, mut remote) = connect(&[]);
    let thread = remote.request("qC")[2..].to_owned();
    let name = remote.request(format!("qThreadExtraInfo,{thread}"));
    assert_eq!(hex::decode(name).unwrap(), b"host");
}

#[test]
fn the_description_holds_the_generated_features_of_the_nodes_gpu() {
    let launch = Launch::new(Sample::new("host.c").build());
    let daemon = launch.on(Node::with("gfx90a")).start();
    let served = Remote::connect(&daemon).read_object("features", "target.xml");
    let served = String::from_utf8(served).unwrap();
    let generated = include_str!("../target-xml/gfx90a.xml").lines();
    let registers: Vec<_> = generated.filter(|line| line.contains("<reg ")).collect();
    assert!(registers.len() > 600);
    for register in registers.iter().filter(|line| !line.contains(r#""pc""#)) {
        assert_contains(
            &served,
            assert_matches(register, r#"name="\w+" bitsize="\d+""#),
        );
    }
}

#[test]
fn random_packets_never_end_the_session() {
    let (daemon, mut remote) = connect(&[]);
    let starts = [
        "m",
        "x",
        "p",
        "Hg",
        "T",
        "z0,",
        "qXfer:",
        "vFile:",
        "qRcmd,",
        "_m",
        "q",
        "j",
        "qGetTLSAddr:",
        "vFile:pread:",
        "vFile:fstat:",
        "qXfer:siginfo:write::",
        "qAttached:",
    ];
    let letters = b"0123456789abcdef,:;.-p";
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..5000 {
        let mut packet = rng.choice(starts).unwrap().as_bytes().to_vec();
        packet.extend((0..rng.usize(..24)).map(|_| rng.choice(letters).unwrap()));
        remote.request(packet);
    }
    assert_runs_to_its_end(daemon, remote);
}

#[test]
fn an_interrupt_between_two_resumes_is_not_lost() {
    let (daemon, mut remote) = connect(&[]);
    remote.send_raw(b"\x03");
    assert_matches(&remote.request("vCont;c"), "^T02");
    assert_runs_to_its_end(daemon, remote);
}

#[test]
fn a_gdb_that_cannot_read_xml_is_told_the_cure() {
    let daemon = Launch::new(Sample::new("host.c").build())
        .on(Node::bare())
        .start();
    let mut remote = Remote::connect(&daemon);
    remote.request("qSupported:multiprocess+;swbreak+;qRelocInsn+");
    remote.send("vCont;c");
    let said = hex::decode(remote.receive().strip_prefix('O').unwrap()).unwrap();
    wavestub_harness::assert_contains(&String::from_utf8_lossy(&said), "built without XML support");
}
