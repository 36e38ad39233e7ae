//! gdb's agent-style `dprintf`, which the daemon carries out by itself.

use wavestub_harness::{Client, Launch, Node, Reason, Sample, Session, binary, captures, run};

use crate::{family, on_host};

#[test]
fn a_host_thread_prints_on_the_daemons_output() {
    let mut session = on_host(&["leaf"]).debug(Client::Gdb);
    session.command("set dprintf-style agent\ndprintf in_both,\"who %d, %#x\\n\", who, who + 1");
    assert_eq!(session.resume().reason, Reason::Exited(51));
    assert_eq!(session.quit().stdout, "who 50, 0x33\n");
}

#[test]
fn over_standard_streams_it_keeps_out_of_the_link() {
    let daemon = format!(
        "target remote | {} - {} leaf",
        binary("wavestub").display(),
        family().build().display()
    );
    let mut gdb = Client::Gdb.command();
    gdb.arg("-batch").args(crate::LOCAL);
    for command in [
        &daemon,
        "set dprintf-style agent",
        r#"dprintf in_both,"$who#%d\n", who"#,
        "continue",
    ] {
        gdb.args(["-ex", command]);
    }
    let outcome = run(&gdb);
    assert!(
        outcome.stderr.contains("$who#50\n") && outcome.stdout.contains("exited with code 063"),
        "{outcome:?}"
    );
}

#[test]
fn a_kernel_prints_for_each_lane_and_never_stops() {
    let saxpy = Sample::new("saxpy.hip");
    let launch = Launch::new(saxpy.build())
        .on(Node::default())
        .flags(["--debug"]);
    let mut session = Session::connect(Client::Gdb, &saxpy.build(), launch.start());
    let place = saxpy.at("y[i] = product");
    session.command(&format!(
        "set dprintf-style agent\ndprintf {place},\"item %d is %u\\n\", i, threadIdx.x"
    ));
    session.command("condition 1 i % 2 == 0");
    assert_eq!(session.resume().reason, Reason::Exited(0));
    let daemon = session.quit();
    let mut lines = captures(&daemon.stdout, "^item .*");
    lines.sort_by_key(|line| line.split(' ').nth(1).map(|it| it.parse::<u32>().unwrap()));
    let expected = (0..256)
        .step_by(2)
        .map(|i| format!("item {i} is {}", i % 128));
    assert_eq!(lines, Vec::from_iter(expected));
    // Waves are numbered from 10,000,000.
    assert!(
        daemon.stderr.contains("T05thread:"),
        "packets are not traced"
    );
    assert_eq!(
        captures(&daemon.stderr, r"T05thread:p\w+\.9896\w\w"),
        [""; 0]
    );
}
