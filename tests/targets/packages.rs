//! MI300A, and GPUs in compute partitions.

use wavestub_harness::{
    Client, Launch, Node, Sample, Session, Watch, assert_contains, assert_matches, captures, root,
    scenarios,
};

use crate::nodes::relay;

/// Debugs the relay on `visible` GPUs of a node, up to its first kernel.
fn start_relay(client: Client, node: Node, visible: &str) -> Session {
    let launch = Launch::new(relay().build()).on(node);
    let mut session = launch.env("ROCR_VISIBLE_DEVICES", visible).debug(client);
    session.run_to(&relay().at("cells[threadIdx.x] +="));
    session
}

/// Requires a watchpoint to be hit on each of these GPUs in turn, and the relay to end.
fn assert_watched_on(session: &mut Session, gpus: &[u32]) {
    session.watch(Watch::Write, "cells[5]");
    let mut expected = 0;
    for (device, gpu) in (1..).zip(gpus) {
        session.resume();
        expected += device;
        assert_contains(&session.thread().name, &format!("on GPU {gpu}"));
        assert_contains(&session.monitor("print cells[5]"), &format!("{expected}"));
    }
    let sum = 32 * expected;
    assert_eq!(
        session.run_to_exit(0),
        format!("{} GPUs, sum {sum}\n", gpus.len())
    );
}

scenarios! {
    fn a_node_of_64_partitions_is_debugged(client) {
        let node = Node::with(&["gfx942:cpx"; 8].join(",")).flags(["--driver-with", "partition-watches"]);
        let mut session = start_relay(client, node, "11,63");
        assert_eq!(session.integer("device"), 0);
        let agents = session.monitor("info agents");
        assert_eq!(captures(&agents, r"gfx942 +(\S+) +152 ").len(), 64);
        assert_matches(&agents, r"^\* +11 +\d+ +gfx942 +04:00\.3 ");
        assert_watched_on(&mut session, &[11, 63]);
    }

    fn partitions_that_share_four_watch_slots_are_watched_where_the_program_runs(client) {
        let mut session = start_relay(client, Node::with("gfx942:cpx"), "6,2");
        assert_watched_on(&mut session, &[6, 2]);
    }

    fn apus_are_told_apart_by_their_pci_domains(client) {
        let mut session = start_relay(client, Node::with("gfx942:apu,gfx942:apu"), "1");
        let agents = session.monitor("info agents");
        assert_eq!(captures(&agents, r"gfx942 +(\S+) +912 "), ["0000:02:00.0", "0001:02:00.0"]);
        assert_watched_on(&mut session, &[1]);
    }

    fn an_apus_kernel_is_debugged_on_the_hosts_heap_and_stack(client) {
        let sample = Sample::new(root().join("sim/tests/node/sharing.hip")).targets(["gfx942"]);
        let launch = Launch::new(sample.build()).on(Node::with("gfx942:apu")).args(["pageable"]);
        let mut session = launch.env("HSA_XNACK", "1").debug(client);
        let breakpoint = session.break_at(&sample.at("void add("));
        for value in ["1000", "2000"] {
            session.resume_to(breakpoint);
            assert_eq!(session.integer("values[3]"), 0);
            session.assign("values[3]", value);
        }
        assert_eq!(session.run_to_exit(0), "pageable: 3080 4080, replay 1\n");
    }
}
