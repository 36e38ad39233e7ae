//! Waves as threads: stopping, listing, stepping and resuming them, and their registers.

use std::collections::BTreeSet;

use wavestub_harness::{
    Client, Launch, Node, Reason, Sample, Session, assert_contains, assert_matches, captures, gpu,
    run, scenarios, wave_size, words_after_fault,
};

/// The work-items in a workgroup of `grid.hip`.
const BLOCK: usize = 128;

fn grid() -> Sample {
    Sample::new("grid.hip")
}

fn launch(mode: &str, blocks: usize) -> Launch {
    Launch::new(grid().build()).args([mode, &blocks.to_string()])
}

fn waves_in(blocks: usize) -> u64 {
    (blocks * BLOCK / wave_size()) as u64
}

fn bumped(blocks: usize) -> String {
    format!("sum {}\n", blocks * BLOCK)
}

/// Continues to the end with a breakpoint in `bump`, and requires one hit from each wave.
fn assert_each_wave_hits_once(session: &mut Session, blocks: usize) {
    let breakpoint = session.break_at(&grid().at("cells[i] += 1"));
    while session.resume().reason == Reason::Breakpoint(breakpoint.0) {}
    assert_eq!(session.hits(breakpoint), waves_in(blocks));
    assert_eq!(session.quit().stdout, bumped(blocks));
}

/// Each listed wave's thread id and pc.
fn pcs(session: &mut Session) -> Vec<(u64, u64)> {
    let selected = session.thread();
    let mut pcs = Vec::new();
    for wave in session.waves() {
        session.select(&wave);
        pcs.push((wave.tid, session.pc()));
    }
    session.select(&selected);
    pcs
}

scenarios! {
    fn the_main_job(client) {
        let saxpy = Sample::new("saxpy.hip").build();
        let mut session = Session::connect_with(client, &[], &saxpy, Launch::new(&saxpy).start());
        let breakpoint = session.break_at("saxpy.hip:12");
        assert_contains(&session.resume_to(breakpoint).text, "y[i] = product");
        let frame = session.frame();
        assert_eq!((frame.function.as_str(), frame.line), ("saxpy", 12));
        let threads = session.threads();
        assert!(!threads[0].is_wave() && session.thread().is_wave());
        assert_matches(&session.thread().name, r"^wave \d+ saxpy \([01],0,0\)/\d$");
        let lane_3 = session.vector("v0")[3];
        // lldb's expressions take every vector register for bytes.
        let element = client.pick("$v0[3]", "((unsigned *)&$v0)[3]");
        assert_eq!(session.integer(element) as u32, lane_3);
        let before = session.pc();
        session.stepi();
        assert!([4, 8, 12].contains(&(session.pc() - before)));
        assert_eq!(session.run_to_exit(0), "saxpy: 256 of 256 right\n");
    }

    fn a_breakpoint_by_kernel_name_stops_in_a_wave(client) {
        let mut session = launch("sequence", 2).debug(client);
        session.break_at("treble");
        // The host's launch stub has the kernel's name too.
        while !{ session.resume(); session.thread().is_wave() } {}
        // With HIP 7's headers the line starts with an inlined function, which lldb shows.
        assert_eq!(session.backtrace().last().unwrap().place(), grid().at("int j ="));
        assert_eq!(session.run_to_exit(0), format!("sum {}\n", 39 * 2 * BLOCK));
    }

    fn n_waves_give_exactly_n_hits(client) {
        assert_each_wave_hits_once(&mut launch("bump", 12).debug(client), 12);
    }

    fn hits_are_exact_when_waves_wait_for_slots_and_few_are_listed(client) {
        // Each of a chip's 8 XCCs needs a compute unit.
        let (units, blocks) = if ["gfx942", "gfx950"].contains(&&*gpu()) { (8, 136) } else { (2, 40) };
        let node = Node::with(&format!("{}:cus={units}", gpu()));
        let mut session = launch("bump", blocks).on(node).debug(client);
        session.monitor("set max-waves 5");
        assert_each_wave_hits_once(&mut session, blocks);
    }

    fn hits_are_exact_across_queues(client) {
        assert_each_wave_hits_once(&mut launch("streams", 4).debug(client), 4);
    }

    fn host_and_gpu_breakpoints_take_turns(client) {
        let mut session = launch("sequence", 1).debug(client);
        let on_host = session.break_at("between_kernels");
        let on_gpu = session.break_at(&grid().at("cells[j] *= 3"));
        while session.resume().reason != Reason::Exited(0) {}
        assert_eq!((session.hits(on_host), session.hits(on_gpu)), (3, 3 * waves_in(1)));
        assert_eq!(session.quit().stdout, format!("sum {}\n", 39 * BLOCK));
    }

    fn ctrl_c_stops_spinning_waves_and_each_is_a_thread(client) {
        let mut session = launch("spin", 2).debug(client);
        let mut flag = String::new();
        let stop = session.resume_and_interrupt(|daemon| {
            flag = daemon.process.stdout.wait_for(r"until (\w+)\n");
        });
        stop.assert_signal("SIGINT");
        let waves = session.waves();
        let places: BTreeSet<_> =
            waves.iter().map(|wave| assert_matches(&wave.name, r"spin (.*)").to_owned()).collect();
        let per_group = BLOCK / wave_size();
        let place = |n| format!("({},0,0)/{}", n / per_group, n % per_group);
        assert_eq!(places, (0..2 * per_group).map(place).collect());
        session.select(&waves[1]);
        assert_eq!(session.backtrace().last().unwrap().function, "spin");
        session.assign(&format!("*(int *){flag}"), "1");
        assert_contains(&session.run_to_exit(0), &bumped(2));
    }

    fn registers_read_and_write(client) {
        let mut session = launch("registers", 1).debug(client);
        session.run_to(&grid().at("// loaded"));
        let tripled: Vec<_> = (0..32).map(|lane| 3 * lane).collect();
        assert_eq!(session.vector("v60")[..32], tripled);
        assert_eq!((session.register("s70"), session.register("m0")), (0x1234, 77));
        assert_eq!(session.register("exec"), 0xffff_ffff);
        session.set_register("vcc", 0x5a);
        assert_eq!(session.register("vcc"), 0x5a);
        session.set_vector_lane("v60", 3, 1000);
        session.set_register("s70", 55);
        let has_accumulators = ["gfx908", "gfx90a", "gfx942", "gfx950"].contains(&gpu().as_str());
        if has_accumulators {
            assert_eq!(session.vector("a1")[..32], tripled);
            session.set_vector_lane("a1", 5, 9);
        }
        let accumulator = if has_accumulators { 9 } else { 0 };
        assert_eq!(session.run_to_exit(0), format!("v 1000 12 s 55 a {accumulator}\n"));
    }

    fn status_mode_and_trap_status_have_named_fields(client) {
        let mut session = launch("registers", 1).debug(client);
        session.run_to(&grid().at("// loaded"));
        let traps = if gpu().starts_with("gfx12") { "excp_flag_priv" } else { "trapsts" };
        for (name, field) in [("status", "trap_en"), ("mode", "fp_denorm"), (traps, "illegal")] {
            let text = session.either(&format!("ptype ${name}"), &format!("register info {name}"));
            assert_contains(&text.to_lowercase(), field);
        }
        let mode = session.register("mode");
        session.set_register("mode", mode ^ 1);
        assert_eq!(session.register("mode"), mode ^ 1);
    }

    fn a_host_thread_has_no_wave_registers(client) {
        let mut session = launch("sequence", 1).debug(client);
        session.run_to("between_kernels");
        assert_contains(&session.either("p $s0", "register read s0"), "unavailable");
    }

    fn a_lone_step_moves_no_other_wave(client) {
        let mut session = launch("bump", 2).debug(client);
        session.run_to(&grid().at("int i = block"));
        let (stepped, before) = (session.thread().tid, pcs(&mut session));
        session.either("set scheduler-locking on\nnext", "thread step-over -m this-thread");
        let after = pcs(&mut session);
        assert_eq!(after.len(), before.len());
        for (old, new) in before.iter().zip(&after) {
            assert_eq!(old != new, old.0 == stepped, "{before:x?} became {after:x?}");
        }
        session.either("set scheduler-locking off", "thread list");
        assert_eq!(session.run_to_exit(0), bumped(2));
    }

    fn a_wave_can_be_stepped_off_its_end(client) {
        for (lock, unlock) in [("off", "all-threads"), ("on", "this-thread")] {
            let mut session = launch("bump", 2).debug(client);
            session.run_to(&grid().at("cells[i] += 1"));
            let gdb = format!("set scheduler-locking {lock}\nnext");
            let lldb = format!("thread step-over -m {unlock}");
            let text: String = (0..2).map(|_| session.either(&gdb, &lldb)).collect();
            assert_matches(&text, r"wave \d+ has finished");
            // gdb is in a host thread by now, unless it is locked to the wave.
            if client == Client::Lldb || lock == "on" {
                for command in ["stepi", "next", "stepi"] {
                    assert_matches(&session.command(command), r"wave \d+ has finished");
                }
            }
            session.either("set scheduler-locking off", "thread list");
            assert_eq!(session.run_to_exit(0), bumped(2));
        }
    }

    fn a_wave_cannot_call_a_function_and_is_unharmed(client) {
        let mut session = launch("bump", 1).debug(client);
        session.run_to(&grid().at("cells[i] += 1"));
        assert!(session.try_print("(int)getpid()").is_err());
        assert_eq!(session.run_to_exit(0), bumped(1));
    }

    fn detaching_at_a_breakpoint_lets_every_wave_finish(client) {
        let mut session = launch("bump", 8).debug(client);
        let breakpoint = session.break_at(&grid().at("cells[i] += 1"));
        session.resume_to(breakpoint);
        session.command("detach");
        assert_eq!(session.quit().stdout, bumped(8));
    }

    fn the_list_is_bounded_and_says_how_many_are_hidden(client) {
        let mut session = launch("spin", 8).debug(client);
        session.monitor("set max-waves 3");
        session.resume_and_interrupt(|daemon| drop(daemon.process.stdout.wait_for("spinning")));
        assert_eq!(session.waves().len(), 3);
        let all = waves_in(8);
        assert_matches(&session.monitor("info waves"), &format!(r"\b{all} waves, 3 listed"));
    }
}

fn passed() -> Sample {
    Sample::new("passed.hip").flags(["-O2"])
}

/// Only gdb gives the daemon its conditions, and so lets waves pass a trap with no stop.
#[test]
fn waves_that_pass_a_trap_run_its_instruction_once_and_a_detach_restores_the_code() {
    let program = passed().build();
    let alone = run(&Node::default().command(&program)).success();
    for last in ["detach", "continue"] {
        let mut session = Launch::new(&program).debug(Client::Gdb);
        let condition = "blockIdx.x == 7 && threadIdx.x == 5";
        let breakpoint = session.break_if(&passed().at("v_add_f32"), condition);
        for _ in 0..3 {
            session.resume_to(breakpoint);
            assert_eq!(session.work_item(), (7, 5));
        }
        let before = session.pc();
        session.stepi();
        assert_eq!(session.pc(), before + 4);
        session.delete_all();
        session.command(last);
        let output = session.quit().stdout;
        assert_contains(&output, "sum 2304\n");
        // The bypass stays in the padding for as long as the debugger does.
        assert_eq!(output == alone, last == "detach", "{output}");
    }
}

#[test]
fn an_instruction_that_faults_as_a_wave_passes_its_trap_is_blamed_in_its_place() {
    let launch = Launch::new(passed().build()).args(["bad"]);
    let mut session = launch.debug(Client::Gdb);
    let store = passed().at("global_store_dword");
    session.break_if(&store, "blockIdx.x == 99");
    let stop = session.resume();
    stop.assert_signal("SIGBUS");
    assert_contains(&stop.text, "4-byte write at 0x12345678");
    assert_eq!(session.frame().place(), store);
    assert_eq!(session.work_item().0, 11);
    while matches!(session.resume().reason, Reason::Signal(_))
        && !session.transcript().contains("exited")
    {}
    assert_contains(&session.quit().stderr, words_after_fault());
}

#[test]
fn debug_and_rust_log_trace_packets_and_driver_calls() {
    let by_flag = launch("bump", 1).flags(["--debug"]);
    for launch in [by_flag, launch("bump", 1).env("RUST_LOG", "debug")] {
        let mut session = launch.debug(Client::Gdb);
        session.run_to(&grid().at("cells[i] += 1"));
        let log = session.daemon.process.stderr.text();
        assert!(!captures(&log, r"<- vCont;c").is_empty(), "{log}");
        assert_matches(&log, r"(?i)suspend.?queues");
    }
}

#[test]
fn the_job_goes_on_after_a_locked_wave_has_run_to_its_end() {
    let mut session = launch("bump", 2).debug(Client::Gdb);
    session.run_to(&grid().at("int i = block"));
    session.command("set scheduler-locking on\nwatch -location cells");
    assert_matches(&session.resume().text, r"wave \d+ has finished");
    session.command("set scheduler-locking off");
    assert_eq!(session.resume().reason, Reason::Exited(0));
    assert_eq!(session.quit().stdout, bumped(2));
}
