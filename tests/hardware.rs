//! The unkind side of GPUs and their drivers, each on a chip that has it.

use wavestub_harness::{
    Client, Launch, Node, Reason, Sample, Session, Stop, Watch, assert_contains, assert_matches,
    binary, run, scenarios,
};

/// What `rounds` gives: 128 cells, which are 127 after one round and double in each other.
const ROUNDS_SUM: &str = "sum 65024\n";

fn sample() -> Sample {
    Sample::new("hardware.hip")
}

fn optimised(gpu: &str) -> std::path::PathBuf {
    let chip = gpu.split(':').next().unwrap();
    sample().targets([chip]).flags(["-O3"]).build()
}

/// Runs a kernel at `-O3`, on a driver with these features.
fn launch(gpu: &str, features: &[&str], mode: &str) -> Launch {
    let flags = features.iter().flat_map(|name| ["--driver-with", name]);
    (Launch::new(optimised(gpu)).args([mode])).on(Node::with(gpu).flags(flags))
}

fn resume_to_fault(session: &mut Session) -> Stop {
    let stop = session.resume();
    stop.assert_signal("SIGSEGV");
    stop
}

/// The stop names the line that holds `text`, as the cause's or as the wave's own.
#[track_caller]
fn assert_blames(session: &mut Session, stop: &Stop, text: &str) {
    let place = match stop.text.split_once("probably at ") {
        Some((_, rest)) => rest.split(';').next().unwrap().to_owned(),
        None => session.frame().place(),
    };
    assert_eq!(place, sample().at(text), "{}", stop.text);
}

fn stop_at_fault_and_keep_it(client: Client, features: &[&str]) -> Session {
    let launch = launch("gfx942", features, "last_store").flags(["--precise-memory"]);
    let mut session = launch.debug(client);
    resume_to_fault(&mut session);
    session.either(
        "handle SIGSEGV nopass",
        "process handle SIGSEGV --pass false",
    );
    session
}

scenarios! {
    fn a_wave_steps_alone_through_the_split_barriers_of_a_loop(client) {
        let program = sample().targets(["gfx1201"]).build();
        let mut session = Launch::new(program).args(["rounds"]).on(Node::with("gfx1201")).debug(client);
        // The barrier's state comes back from the first wave's record, so another wave steps.
        let last = session.break_if(&sample().at("tile[round][t] = value"), "t == 96");
        session.resume_to(last);
        session.delete_all();
        session.either("set scheduler-locking on", "thread list");
        while session.frame().place() != sample().at("cells[t] = value") {
            session.either("next", "thread step-over -m this-thread");
        }
        assert_eq!(session.integer("value"), 508);
        session.either("set scheduler-locking off", "thread list");
        assert_contains(&session.run_to_exit(0), ROUNDS_SUM);
    }

    fn a_fault_names_its_page_only_if_the_driver_tells_it(client) {
        // The load overwrites its address, so nothing else can say where it went.
        let program = Sample::new("faults.hip").targets(["gfx90a"]).build();
        for (features, cause) in [
            ("no-eviction", "the address is not known"),
            ("last-fault", "only the page is known, 0x12345000 (page not mapped)"),
            ("fault-data", "only the page is known, 0x12345000 (page not mapped)"),
        ] {
            let node = Node::with("gfx90a").flags(["--driver-with", features]);
            let launch = Launch::new(&program).args(["load"]).flags(["--no-replay"]);
            assert_contains(&resume_to_fault(&mut launch.on(node).debug(client)).text, cause);
        }
    }

    fn a_write_to_an_unmapped_page_is_not_called_read_only(client) {
        let mut session = launch("gfx942", &["fault-data"], "two_stores").debug(client);
        let stop = resume_to_fault(&mut session);
        assert_contains(&stop.text, "4-byte write at 0x12345600 (page not mapped)");
    }

    fn a_host_pointer_in_a_kernel_gets_its_address(client) {
        for gpu in ["gfx942", "gfx1201"] {
            let mut session = launch(gpu, &[], "two_stores").args(["host"]).debug(client);
            let stop = resume_to_fault(&mut session);
            assert_blames(&mut session, &stop, "the second store");
            let output = session.quit().stdout;
            let address = assert_matches(&output, r"bad (0x\w+)");
            assert_contains(&stop.text, &format!("4-byte write at {address} (host memory that the GPU"));
        }
    }

    fn a_late_load_is_not_blamed_on_the_store_after_its_wait(client) {
        let mut session = launch("gfx942", &[], "gather").debug(client);
        let stop = resume_to_fault(&mut session);
        assert_blames(&mut session, &stop, "the load");
    }

    fn a_fault_on_the_last_store_has_its_wave(client) {
        for gpu in ["gfx1100", "gfx1201"] {
            let mut session = launch(gpu, &[], "last_store").debug(client);
            let stop = resume_to_fault(&mut session);
            assert_matches(&stop.text, r"4-byte write at 0x12345600.*last_store.*\(37,0,0\)");
            assert_contains(&session.monitor("disassemble last_store"), "MSG_DEALLOC_VGPRS");
        }
    }

    fn a_watchpoint_catches_the_last_store(client) {
        let mut session = launch("gfx1201", &[], "last_cell").debug(client);
        session.run_to(&sample().at("if (is(\"last_store\"))"));
        let cell = format!("*(int *){:#x}", session.integer("cells") + 4 * 37);
        session.watch(Watch::Write, &cell);
        let stop = session.resume();
        assert_eq!(stop.reason, Reason::Watchpoint, "{}", stop.text);
        assert!(session.thread().is_wave());
        assert_contains(&session.run_to_exit(0), "sum 896\n");
    }

    fn a_late_fault_is_traced_back_across_branches(client) {
        for gpu in ["gfx942", "gfx1030"] {
            let mut session = launch(gpu, &["last-fault"], "branches").debug(client);
            let stop = resume_to_fault(&mut session);
            assert_blames(&mut session, &stop, "in a branch");
        }
        let mut session = launch("gfx942", &[], "branches").debug(client);
        assert_matches(&resume_to_fault(&mut session).text, r"4-byte write at 0x12345694.*\(37,0,0\)");
    }

    fn with_xnack_a_fault_is_exact_at_the_instruction_under_the_pc(client) {
        let with_xnack = |mode| launch("gfx942:xnack", &[], mode).env("HSA_XNACK", "1");
        // The precise mode would otherwise blame the instruction before, which is the good store.
        for flags in [&[][..], &["--precise-memory"]] {
            let mut session = with_xnack("two_stores").flags(flags).debug(client);
            let stop = resume_to_fault(&mut session);
            assert_contains(&stop.text, "violation: 4-byte write at 0x12345600");
            assert!(!stop.text.contains("approximate"), "{}", stop.text);
            assert_eq!(session.frame().place(), sample().at("the second store"));
        }
        let mut session = with_xnack("two_stores").args(["host"]).debug(client);
        assert_contains(&session.run_to_exit(0), "sum 32\n");
    }

    fn a_step_after_a_fault_says_so_where_the_driver_has_evicted_the_queues(client) {
        let mut session = stop_at_fault_and_keep_it(client, &[]);
        let pc = session.pc();
        let stop = session.stepi();
        stop.assert_signal("SIGSEGV");
        assert_contains(&stop.text, "no wave can run there again");
        assert_eq!(session.pc(), pc);
        resume_to_fault(&mut session);
    }

    fn a_wave_goes_on_after_a_fault_where_the_driver_lets_it(client) {
        let mut session = stop_at_fault_and_keep_it(client, &["no-eviction"]);
        assert_contains(&session.run_to_exit(0), "sum 889\n");
    }

    fn hits_are_exact_though_suspensions_and_resumptions_fail(client) {
        let grid = Sample::new("grid.hip").targets(["gfx1100"]);
        let node = Node::with("gfx1100").flags(["--driver-with", "failed-preemptions"]);
        let mut session = Launch::new(grid.build()).args(["streams", "4"]).on(node).debug(client);
        let hit = session.break_at(&grid.at("cells[i] += "));
        while session.resume().reason != Reason::Exited(0) {}
        assert_eq!(session.hits(hit), 16);
    }
}

#[test]
fn with_a_seed_registers_and_lds_start_dirty() {
    for (flags, zeros) in [(&["--seed", "1"][..], 0), (&[], 3)] {
        let node = Node::from_flags(["--gpu", "gfx942"]).flags(flags.iter().copied());
        let finished = run(node.command(optimised("gfx942")).arg("unwritten"));
        assert_contains(&finished.stdout, &format!("{zeros} of 3 are zero"));
    }
}

#[test]
fn run_reports_a_fault_on_the_last_store() {
    let mut command = Node::with("gfx1201").command(binary("wavestub"));
    let finished = run(command
        .args(["run", "--"])
        .arg(optimised("gfx1201"))
        .arg("last_store"));
    assert_matches(&finished.stderr, "4-byte write at 0x12345600");
}
