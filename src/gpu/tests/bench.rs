//! The backend's CPU time with a whole GPU of waves, beside AMD's library. `scripts/bench` runs it.

use std::path::Path;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use wavestub_arch::Register;
use wavestub_harness::{Node, Sample, run, toolchain};

use super::{Rig, on_made, puppet};
use crate::gpu::{Event, Others};

const GPU: &str = "gfx90a:cus=304";
const WAVES: usize = 9728;
const ROUNDS: i64 = 20;
const ROWS: [&str; 3] = [
    "stop, then resume, all waves",
    "step one wave while the rest stay",
    "all waves pass a false condition",
];

/// This thread's CPU time, in microseconds.
fn cpu() -> i64 {
    let used = getrusage(UsageWho::RUSAGE_THREAD).unwrap();
    (used.user_time() + used.system_time()).num_microseconds()
}

fn timed(rounds: i64, mut work: impl FnMut()) -> i64 {
    let start = cpu();
    (0..rounds).for_each(|_| work());
    (cpu() - start) / rounds
}

fn stop_and_resume(rig: &mut Rig) -> usize {
    rig.gpu.freeze().unwrap();
    assert_eq!(rig.gpu.poll(), []);
    let count = rig.gpu.waves().count();
    rig.gpu.resume(&[], Others::Continue).unwrap();
    count
}

/// The time of each row, and the suspensions that the last one took.
fn ours(mut rig: Rig) -> ([i64; 3], u64) {
    let (command, entry) = (format!("spin {} 256", WAVES / 4), rig.address("spin"));
    rig.start(&command);
    rig.until("every wave runs", |rig| {
        (stop_and_resume(rig) == WAVES).then_some(())
    });
    let stopping = timed(ROUNDS, || assert_eq!(stop_and_resume(&mut rig), WAVES));

    rig.gpu.freeze().unwrap();
    let wave = rig.gpu.waves().next().unwrap().id();
    let stepping = timed(ROUNDS, || {
        assert_eq!(rig.step(wave), Event::WaveStopped(wave))
    });

    rig.gpu.insert_breakpoint(entry).unwrap();
    rig.gpu.write_global(rig.out(), &[1]).unwrap();
    rig.continue_to_finish();
    let suspensions = |rig: &Rig| {
        rig.gpu
            .queues
            .values()
            .map(|queue| queue.epoch)
            .sum::<u64>()
    };
    let (before, mut hits) = (suspensions(&rig), 0);
    rig.start(&command);
    let passing = timed(1, || {
        while hits < WAVES {
            for _ in 0..rig.until("waves stop", |rig| {
                Some(rig.events.len()).filter(|&count| count > 0)
            }) {
                let (wave, _) = rig.stop();
                rig.gpu.read_register(wave, Register::Vector(0)).unwrap();
                hits += 1;
            }
            rig.gpu.resume(&[], Others::Continue).unwrap();
        }
        rig.finish();
    });
    ([stopping, stepping, passing], suspensions(&rig) - before)
}

fn peers() -> Vec<i64> {
    let (debian, rocm) = (
        toolchain().join("debian/usr"),
        toolchain().join("rocm-6.1.0/lib"),
    );
    let libraries = debian.join("lib/x86_64-linux-gnu");
    let flags = format!(
        "-O2\n-std=c++17\n-isystem{}/include\n-L{1}\n-L{2}\n-Wl,--disable-new-dtags,-rpath,{1}:{2}\n-lrocm-dbgapi",
        debian.display(),
        libraries.display(),
        rocm.display()
    );
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/gpu/tests/peer.cpp");
    let peer = Sample::new(source)
        .compiler("clang++-22")
        .targets([])
        .flags(flags.lines())
        .build();
    let mut command = Node::from_flags(["--gpu", GPU]).command(peer);
    let times = run(command
        .arg(puppet(GPU))
        .args([WAVES.to_string(), ROUNDS.to_string()]))
    .success();
    times.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
#[ignore = "a benchmark"]
fn a_whole_gpu_of_waves() {
    let reports = on_made(
        vec![GPU.into()],
        |gpu| Node::from_flags(["--gpu", gpu]),
        |rig| {
            let ([stopping, stepping, passing], suspensions) = ours(rig.loaded());
            eprintln!("{stopping} {stepping} {passing} {suspensions}");
        },
    );
    for report in reports {
        let ours: Vec<i64> = report
            .split_whitespace()
            .map(|word| word.parse().unwrap())
            .collect();
        println!(
            "\n{:36}{:>12}{:>12}{:>8}",
            format!("{WAVES} waves, CPU ms"),
            "wavestub",
            "dbgapi",
            "ratio"
        );
        for ((row, &ours), peer) in ROWS.iter().zip(&ours).zip(peers()) {
            let [ours, peer] = [ours, peer].map(|time| time as f64 / 1000.0);
            println!("{row:36}{ours:12.2}{peer:12.2}{:8.1}", peer / ours);
        }
        println!(
            "wavestub suspended a queue {} times for the last row",
            ours[3]
        );
    }
}
