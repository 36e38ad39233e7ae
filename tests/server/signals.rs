//! What each signal to the daemon does, in each mode.

use std::process::Command;

use wavestub_harness::{
    Client, Daemon, Launch, Node, Process, Sample, Session, binary, captures, run, scenarios,
    send_signal, status_after_fault, tracer_of, wait_until,
};

use crate::{troubles, wavestub};

/// The program that tells of its signals, under `run`, started through `launcher`.
fn under_run(launcher: &[&str]) -> Process {
    let mut command = Command::new("env");
    command
        .args(launcher)
        .arg(binary("wavestub"))
        .args(["run", "--"]);
    let job = Process::spawn(command.arg(troubles()).arg("signals"));
    job.stdout.wait_for("ready");
    job
}

fn await_signals(job: &Process, count: usize) {
    let has_them = || captures(&job.stdout.text(), r"^got \d+$").len() >= count;
    wait_until("the program has the signal", || has_them().then_some(()));
}

#[test]
fn run_passes_on_each_signal_that_would_end_it() {
    let mut job = under_run(&[]);
    let numbers = [
        "1", "2", "3", "6", "10", "12", "14", "15", "16", "24", "26", "27", "29", "30", "34", "64",
    ];
    for (index, number) in numbers.into_iter().enumerate() {
        send_signal(job.pid(), number);
        await_signals(&job, index + 1);
    }
    assert_eq!(captures(&job.finish().success(), r"^got (\d+)"), numbers);
}

#[test]
fn a_signal_for_a_whole_group_or_job_reaches_the_program_once() {
    let mut job = under_run(&[]);
    for count in 1..=60 {
        send_signal(format!("-{}", job.pid()), "USR1");
        await_signals(&job, count);
    }
    // Slurm signals each process of a step.
    let (program, tracer) = (
        job.stdout.wait_for(r"ready (\d+)"),
        tracer_of(job.pid()).unwrap(),
    );
    let all = [job.pid().to_string(), tracer.to_string(), program];
    run(Command::new("kill").arg("-USR2").args(all)).success();
    // Signals are passed on in order, so any copies come before this one.
    send_signal(job.pid(), "64");
    job.stdout.wait_for("got 64");
    let output = job.finish().success();
    assert_eq!(
        ["got 10", "got 12"].map(|it| output.matches(it).count()),
        [60, 1]
    );
}

#[test]
fn an_ignored_signal_stays_ignored() {
    assert!(!under_run(&[]).stdout.text().contains("ignores"));
    let mut job = under_run(&["--ignore-signal=HUP,PIPE,CHLD"]);
    send_signal(job.pid(), "HUP");
    assert_eq!(
        captures(&job.finish().success(), r"^ignores (\d+)"),
        ["1", "13", "17"]
    );

    let launch = Launch::new(troubles()).args(["signals"]).on(Node::bare());
    let mut session = launch.through(["nohup"]).debug(Client::Gdb);
    send_signal(session.daemon.process.pid(), "HUP");
    session.run_to("say_ready");
    session.daemon.process.stdout.wait_for("ignores 1\n");
}

#[test]
fn a_launched_program_gets_the_signals_that_ask_for_a_checkpoint() {
    let launch = Launch::new(troubles()).args(["signals"]).on(Node::bare());
    let daemon = launch
        .flags(["--on-lost-client", "run"])
        .debug(Client::Gdb)
        .lose_client();
    daemon.process.stdout.wait_for("ready");
    for (name, line) in [("USR1", "got 10"), ("USR2", "got 12")] {
        send_signal(daemon.process.pid(), name);
        daemon.process.stdout.wait_for(line);
    }
}

#[test]
fn those_signals_leave_an_attached_daemon_as_it_is() {
    let mut job = Process::spawn(Command::new(troubles()).arg("signals"));
    let daemon = Daemon::start(&wavestub(&[
        "--attach",
        ":0",
        &job.stdout.wait_for(r"ready (\d+)\n"),
    ]));
    send_signal(daemon.process.pid(), "USR1");
    let mut session = Session::connect(Client::Gdb, &troubles(), daemon);
    session.command("detach");
    assert_eq!(session.quit().status, 0);
    assert!(!job.finish().success().contains("got"));
}

scenarios! {
    fn a_run_that_has_waited_for_a_debugger_ends_as_its_program_does(client) {
        let program = Sample::new("faults.hip").build();
        for (ending, status) in [("detach", status_after_fault()), ("kill", 128 + 9)] {
            let mut command = Node::default().command(binary("wavestub"));
            command.args(["run", "--wait", ":0", "--"]).arg(&program).arg("store");
            let mut session = Session::connect(client, &program, Daemon::start(&command));
            session.command(ending);
            assert_eq!(session.quit().status, status);
        }
    }
}
