//! Whatever becomes of the client or the daemon, the job goes on and comes out right.

use std::fs;

use wavestub_harness::{
    Client, Daemon, Launch, Reason, Remote, Session, Watch, assert_contains, assert_matches, long,
    scenarios, send_signal, tracer_of,
};

use crate::{Job, family, on_host};

/// Stops a wave, and leaves breakpoints on both sides and a watchpoint in the job.
fn entangle(session: &mut Session) {
    let breakpoint = session.break_at(&Job::sample().at("cells[i] += step"));
    session.resume_to(breakpoint);
    session.break_at("between_rounds");
    let cell = format!("*(int *){:#x}", session.integer("cells"));
    session.watch(Watch::Write, &cell);
    // gdb otherwise takes its breakpoints out at each stop.
    session.either("set breakpoint always-inserted on", "echo");
    session.stepi();
}

fn reconnect(client: Client, daemon: Daemon) -> Session {
    daemon.wait_for_listening(2);
    Session::connect(client, &Job::sample().build(), daemon)
}

/// The job's count of its rounds, from the host's side.
fn rounds(session: &mut Session) -> i64 {
    let main = session.threads().remove(0);
    session.select(&main);
    session.integer("rounds")
}

scenarios! {
    fn a_signal_to_the_daemon_leaves_nothing_in_the_job(client) {
        let mut job = Job::start("");
        for (name, status) in client.pick([("TERM", "143"), ("INT", "130"), ("ALRM", "142")], [("HUP", "129"), ("QUIT", "131"), ("XCPU", "152")]) {
            let (mut session, daemon) = job.attach(client, "");
            entangle(&mut session);
            send_signal(&daemon, name);
            assert_eq!(session.daemon.process.stderr.wait_for(r"status (\d+)\n"), status);
        }
        job.assert_right();
    }

    fn sigkill_of_either_process_leaves_nothing_in_the_job(client) {
        let mut job = Job::start("");
        for kills_tracer in [false, true] {
            let (mut session, guardian) = job.attach(client, "");
            entangle(&mut session);
            let tracer = tracer_of(&guardian).unwrap().to_string();
            send_signal(if kills_tracer { tracer } else { guardian }, "KILL");
            assert_eq!(session.daemon.process.stderr.wait_for(r"status (\d+)\n"), "137");
            job.await_release();
        }
        job.assert_right();
    }

    fn an_attached_job_runs_on_when_its_client_is_lost(client) {
        let mut job = Job::start("");
        let (mut session, _) = job.attach(client, "");
        entangle(&mut session);
        let mut session = reconnect(client, session.lose_client());
        entangle(&mut session);
        let daemon = session.lose_client();
        job.assert_right();
        daemon.process.stderr.wait_for(r"(?s)exited with code 0.*status 0");
    }

    fn a_flag_holds_an_attached_job_for_the_next_client(client) {
        let mut job = Job::start("");
        let (mut session, _) = job.attach(client, "--on-lost-client stop");
        entangle(&mut session);
        let (before, waves) = (rounds(&mut session), session.waves().len());
        let mut session = reconnect(client, session.lose_client());
        assert_eq!((rounds(&mut session), session.waves().len()), (before, waves));
        session.command("detach");
        job.assert_right();
    }

    fn with_once_a_lost_client_means_a_detach(client) {
        let mut job = Job::start("");
        let (mut session, _) = job.attach(client, "--once");
        entangle(&mut session);
        session.lose_client().process.stderr.wait_for("status 0");
        job.assert_right();
    }

    fn a_job_at_a_fatal_fault_waits_for_the_next_client(client) {
        let mut job = Job::start("fault");
        let daemon = job.attach(client, "").0.lose_client();
        job.release();
        daemon.process.stderr.wait_for("got SIGSEGV, and waits for a debugger");
        let daemon = reconnect(client, daemon).lose_client();
        daemon.wait_for_listening(3);
        let mut session = reconnect(client, daemon);
        assert_eq!(session.frame().function, "advance");
        assert_eq!(session.integer("cells"), 0x12345000);
    }

    fn a_launched_job_stays_as_it_is_unless_a_flag_says_to_run(client) {
        let mut session = on_host(&["leaf"]).debug(client);
        session.run_to("in_both");
        let daemon = session.lose_client();
        daemon.wait_for_listening(2);
        let mut session = Session::connect(client, &family().build(), daemon);
        assert_eq!(session.frame().function, "in_both");
        let session = on_host(&["leaf"]).flags(["--on-lost-client", "run"]).debug(client);
        assert_contains(&session.lose_client().process.finish().stderr, "exited with code 51");
    }

    fn a_job_can_be_killed_with_its_queues_suspended(client) {
        let mut job = Job::start("");
        let (mut session, _) = job.attach(client, "");
        entangle(&mut session);
        send_signal(&job.pid, "KILL");
        session.delete_all();
        session.command("bt");
        session.command("continue");
        session.lose_client().process.stderr.wait_for("status 0");
    }
}

#[test]
fn a_job_can_exec_while_its_waves_are_stopped() {
    let launch = Launch::new(Job::sample().build()).args(["/"]);
    let mut session = launch.debug(Client::Gdb);
    session.run_to(&Job::sample().at("cells[i] += step"));
    rounds(&mut session);
    let call = format!(
        r#"call (int)execl("{}", "family", "leaf", 0)"#,
        family().build().display()
    );
    assert_contains(
        &session.command(&format!("set scheduler-locking on\ncatch exec\n{call}")),
        "is executing new program",
    );
    assert_eq!(session.resume().reason, Reason::Exited(51));
}

/// The resident KiB and the open descriptors of a daemon.
fn footprint(guardian: &str) -> (u64, usize) {
    let pid = tracer_of(guardian).unwrap();
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let memory = assert_matches(&status, r"RssAnon:\s+(\d+)")
        .parse()
        .unwrap();
    (
        memory,
        fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count(),
    )
}

#[test]
fn rounds_of_attach_break_step_and_leave_cost_nothing() {
    let mut job = Job::start("");
    let (daemon, daemon_pid) = job.daemon("--multi :0");
    let mut session = crate::extended(daemon);
    session.command(&format!("attach {}", job.pid));
    let place = Job::sample().at("cells[i] += step");
    let on_gpu =
        assert_matches(&session.command(&format!("break {place}")), r"at 0x(\w+)").to_owned();
    let on_host =
        assert_matches(&session.command("break between_rounds"), r"at 0x(\w+)").to_owned();
    session.command("detach");
    let daemon = session.lose_client();

    let pid = format!("{:x}", job.pid.parse::<u32>().unwrap());
    let mut random = fastrand::Rng::with_seed(11);
    let (count, mut attached, mut early) = (if long() { 1000 } else { 40 }, false, (0, 0));
    for round in 1..=count {
        daemon.wait_for_listening(round + 1);
        let mut remote = Remote::connect(&daemon);
        remote.request("qSupported:multiprocess+;swbreak+");
        assert_matches(
            &remote.request(if attached {
                "?".into()
            } else {
                format!("vAttach;{pid}")
            }),
            "^T",
        );
        let address = random.choice([&on_gpu, &on_gpu, &on_host]).unwrap();
        assert_eq!(remote.request(format!("Z0,{address},1")), "OK");
        let stop = remote.request("vCont;c");
        let thread = assert_matches(&stop, r"^T05thread:([^;]+);swbreak").to_owned();
        if round == count / 4 {
            early = footprint(&daemon_pid);
        } else if round == count {
            let (memory, descriptors) = footprint(&daemon_pid);
            assert!(
                memory < early.0 + 2048 && descriptors == early.1,
                "{early:?} to {memory}, {descriptors}"
            );
        }
        if address == &on_host {
            remote.request(format!("z0,{address},1"));
        }
        for _ in 0..random.usize(..4) {
            assert_matches(&remote.request(format!("vCont;s:{thread}")), "^T05");
        }
        attached = random.bool();
        match (attached, random.bool()) {
            (false, _) => assert_eq!(remote.request(format!("D;{pid}")), "OK"),
            (true, true) => remote.send("vCont;c"),
            (true, false) => {}
        }
    }
    job.assert_right();
}
