//! Memory beyond `hipMalloc`: managed, pageable, pooled, mapped by hand, shared, and scratch.

use std::process::Command;

use wavestub_harness::{Node, Sample, assert_matches, rocm, root, run};

fn sharing(gpus: &str, cases: &[&str]) -> Command {
    let sample = Sample::new(root().join("sim/tests/node/sharing.hip"));
    let mut command = Node::with(gpus).command(sample.targets(["gfx942"]).flags(["-O2"]).build());
    command.args(cases);
    command
}

#[track_caller]
fn assert_faults(command: &mut Command) {
    let folder = tempfile::tempdir().unwrap();
    let finished = run(command.current_dir(&folder));
    assert_eq!(finished.stdout, "");
    assert_matches(
        &finished.stderr,
        "(Memory access fault|illegal memory access)",
    );
}

const MANAGED: &str = "managed: 2720 on GPU 0, counter 69\n";
const PAGEABLE: &str = "pageable: 2080 2080, replay 1\n";

#[test]
fn without_xnack_a_gpu_reaches_managed_memory_and_no_other_host_memory() {
    assert_eq!(run(&sharing("gfx942", &["managed"])).success(), MANAGED);
    assert_faults(&mut sharing("gfx942", &["pageable"]));
    assert_faults(sharing("gfx942:xnack", &["pageable"]).env("HSA_XNACK", "0"));
}

#[test]
fn with_xnack_a_gpu_reaches_host_memory_as_the_process_does() {
    let output = run(&sharing("gfx942:xnack", &["managed", "pageable"])).success();
    assert_eq!(output, [MANAGED, PAGEABLE].concat());
    let output = run(sharing("gfx942", &["pageable"]).env("HSA_XNACK", "1")).success();
    assert_eq!(output, PAGEABLE);
    assert_faults(&mut sharing("gfx942:xnack", &["constant"]));
}

#[test]
fn pools_and_virtual_memory_allocations_work_and_a_dma_buf_keeps_its_memory() {
    assert_eq!(
        run(&sharing("gfx942,gfx942", &["pool", "aliases"])).success(),
        "pool: 2144\naliases: 2208 4288\n"
    );
}

#[test]
fn two_processes_share_vram_by_name_and_by_dma_buf() {
    for legacy in ["1", "0"] {
        let mut command = sharing("gfx942", &["lend"]);
        assert_eq!(
            run(command.env("HSA_ENABLE_IPC_MODE_LEGACY", legacy)).success(),
            "borrowed: 74432\nlent: 76448, status 0\n"
        );
    }
}

#[test]
fn the_runtime_takes_scratch_memory_back_only_once_its_dispatch_has_ended() {
    // Before ROCm 7 the runtime refuses at once.
    let (gpu, outcome) = match rocm().as_str() {
        "7" => ("gfx950", "status 0, waited 1"),
        _ => ("gfx942", "status 0x1001, waited 0"),
    };
    let sample = Sample::new(root().join("sim/tests/node/scratch_reclaim.hip"));
    let program = sample
        .targets([gpu])
        .flags(["-O2", "-lhsa-runtime64"])
        .build();
    assert_eq!(
        run(&Node::with(gpu).command(program)).success(),
        format!("{outcome}, sums 32640 32640\n")
    );
}
