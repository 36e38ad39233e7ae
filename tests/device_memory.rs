//! Device memory that the runtime gives no host mapping: its true values, or an error, never zeros.

use std::path::Path;
use std::process::Command;

use wavestub_harness::{
    Client, Daemon, Launch, Node, Sample, Session, Watch, assert_contains, assert_matches, binary,
    gpu, rocm, scenarios,
};

fn sample() -> Sample {
    Sample::new("device_memory.hip")
}

/// Stops where the kernel has filled memory of this kind.
fn stop_in(client: Client, kind: &str, driver: &[&str]) -> Session {
    // Few compute units keep save areas, and so cores, small.
    let node = Node::with(&format!("{}:cus=8", gpu())).flags(driver.iter().copied());
    let launch = Launch::new(sample().build()).on(node).args([kind]);
    let mut session = launch.env("HSA_ENABLE_IPC_MODE_LEGACY", "0").debug(client);
    session.run_to(&sample().at("// filled"));
    session
}

const NEW_DRIVER: &[&str] = &["--driver-with", "gem-mappings"];

/// The kinds of `hipMemMap` memory that the runtime leaves with no host mapping.
fn hidden_kinds() -> &'static [&'static str] {
    match rocm().as_str() {
        "7" => &["reserved"],
        _ => &["reserved", "imported"],
    }
}

fn open_core(client: Client, live: &mut Session, folder: &Path) -> Session {
    let core = folder.join("core");
    live.monitor(&format!("core {}", core.display()));
    let mut command = Command::new(binary("wavestub"));
    let daemon = Daemon::start(command.arg("--core").arg(core).arg("localhost:0"));
    let mut session = Session::connect(client, &sample().build(), daemon);
    let waves = session.waves();
    session.select(&waves[0]);
    session
}

#[track_caller]
fn assert_unreadable(session: &mut Session, why: &str) {
    for expression in ["values[3]", "device_values[3]"] {
        let (Ok(answer) | Err(answer)) = session.try_print(expression);
        assert_matches(&answer, "(Cannot access memory|read memory|Couldn't)");
    }
    assert_contains(&session.monitor("print values[3]"), why);
    assert_eq!(session.integer("blank[3]"), 0);
}

#[track_caller]
fn assert_readable(session: &mut Session) {
    assert_eq!(session.integer("values[3]"), 103);
    assert_eq!(session.integer("device_values[7]"), 107);
    assert_eq!(session.integer("values[8]"), 0);
    assert_contains(&session.monitor("print values[5]"), "105");
}

fn refuses(client: Client, kind: &str, driver: &[&str], why: &str) {
    let mut session = stop_in(client, kind, driver);
    assert_unreadable(&mut session, why);
    assert!(session.try_print("values[3] = 1103").is_err());
    let folder = tempfile::tempdir().unwrap();
    assert_unreadable(
        &mut open_core(client, &mut session, folder.path()),
        "not in the core",
    );
    session.delete_all();
    assert_contains(&session.run_to_exit(0), "total: 828\n");
    assert_contains(&session.transcript(), why);
}

scenarios! {
    fn mapped_memory_is_an_error_that_says_why_if_the_driver_lists_no_buffers(client) {
        for kind in hidden_kinds() {
            refuses(client, kind, &[], "Linux 6.18");
        }
    }

    fn memory_that_came_by_ipc_as_a_dma_buf_is_an_error_that_says_why(client) {
        refuses(client, "borrowed", NEW_DRIVER, "HSA_ENABLE_IPC_MODE_LEGACY=1");
    }

    fn mapped_memory_is_read_written_and_dumped_through_the_render_node(client) {
        for kind in hidden_kinds() {
            let mut session = stop_in(client, kind, NEW_DRIVER);
            assert_readable(&mut session);
            let folder = tempfile::tempdir().unwrap();
            assert_readable(&mut open_core(client, &mut session, folder.path()));
            session.assign("values[3]", "1103");
            assert_contains(&session.run_to_exit(0), "total: 1828\n");
        }
    }

    fn a_watchpoint_sees_a_store_to_mapped_memory(client) {
        let node = Node::default().flags(NEW_DRIVER.iter().copied());
        let mut session = Launch::new(sample().build()).on(node).args(["reserved"]).debug(client);
        session.run_to(&sample().at("= 100 +"));
        session.watch(Watch::Write, "values[3]");
        session.resume();
        assert_eq!(session.integer("device_values[3]"), 103);
    }

    fn memory_that_the_runtime_maps_for_the_host_needs_no_new_driver(client) {
        // Runtime 6.3.3 takes a pool's memory from plain VRAM.
        for kind in if rocm() == "7" { &["pool", "mapped", "imported"][..] } else { &["pool"] } {
            let mut session = stop_in(client, kind, &[]);
            assert_readable(&mut session);
            session.assign("values[3]", "1103");
            assert_contains(&session.run_to_exit(0), "total: 1828\n");
        }
    }
}
