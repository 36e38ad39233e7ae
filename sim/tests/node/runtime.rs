//! What AMD's runtime and tools find on the node, and how faults reach them.

use std::fs;
use std::path::PathBuf;

use wavestub_harness::{
    Node, Sample, assert_contains, assert_matches, captures, rocm, root, run, toolchain,
};

use crate::devices;

const ABORTED: i32 = 128 + 6;

fn queue_faults() -> PathBuf {
    Sample::new("queue_faults.cpp")
        .flags(["-lhsa-runtime64"])
        .build()
}

fn rocminfo(node: &Node) -> String {
    let libraries = toolchain().join(format!("rocm-{}/lib", rocm()));
    if rocm() == "7" {
        let mut command = node.command(libraries.join("ld-linux-x86-64.so.2"));
        let program = toolchain().join("rocm-7/usr/bin/rocminfo");
        let names = toolchain().join("rocm-7/usr/share/libdrm");
        command.env("AMDGPU_ASIC_ID_TABLE_PATHS", names);
        return run(command.arg("--library-path").arg(libraries).arg(program)).stdout;
    }
    let mut command = node.command(toolchain().join("debian/usr/bin/rocminfo"));
    run(command.env("LD_LIBRARY_PATH", libraries)).stdout
}

#[test]
fn rocminfo_lists_each_gpu_with_its_real_size() {
    let text = rocminfo(&Node::with("gfx942,gfx1100,gfx90a:cus=8"));
    assert_eq!(
        captures(&text, r"^  Name: +(gfx\w+)"),
        ["gfx942", "gfx1100", "gfx90a"]
    );
    assert_eq!(
        captures(&text, r"Compute Unit: +(\d+)")[1..],
        ["304", "96", "8"]
    );
    assert_eq!(
        captures(&text, r"Marketing Name: +AMD (.*\S)").last_chunk(),
        Some(&["Instinct MI300X", "Radeon RX 7900 XTX", "Instinct MI210"])
    );
}

#[test]
fn with_no_permission_the_driver_cannot_be_opened() {
    assert_contains(
        &rocminfo(&Node::with("gfx90a").flags(["--no-permission"])),
        "Permission denied",
    );
}

#[test]
fn data_passes_between_gpus_of_different_families_and_the_runtime_can_hide_some() {
    let mut command = Node::with("gfx942,gfx942,gfx1201").command(devices(["gfx942", "gfx1201"]));
    assert_eq!(run(&command).success(), "3 GPUs: 263 778 0\n");
    assert_eq!(
        run(command.env("ROCR_VISIBLE_DEVICES", "2")).success(),
        "1 GPUs: 261 776 0\n"
    );
}

#[test]
fn programs_run_where_they_cannot_be_debugged() {
    for node in [
        Node::with("gfx90a:old-firmware"),
        Node::with("gfx90a").flags(["--driver", "1.12"]),
    ] {
        assert_eq!(
            run(&node.command(devices(["gfx90a"]))).success(),
            "1 GPUs: 261 776 0\n"
        );
    }
}

#[test]
fn a_bad_packet_is_the_queue_error_that_the_runtime_expects() {
    let folder = tempfile::tempdir().unwrap();
    for (kind, status) in [
        ("dimensions", "INCOMPATIBLE_ARGUMENTS"),
        ("lds", "INVALID_ALLOCATION"),
        ("code", "INVALID_CODE_OBJECT"),
        ("type", "INVALID_PACKET_FORMAT"),
        ("workgroup", "INVALID_ARGUMENT"),
        ("vendor", "INVALID_PACKET_FORMAT"),
    ] {
        let finished = run(Node::with("gfx90a:cus=1")
            .command(queue_faults())
            .arg(kind)
            .current_dir(&folder));
        assert_contains(
            &finished.stdout,
            &format!("queue error: HSA_STATUS_ERROR_{status}:"),
        );
    }
}

#[test]
fn a_copy_from_an_unmapped_page_is_a_device_fault_with_only_the_page() {
    let folder = tempfile::tempdir().unwrap();
    let finished = run(Node::with("gfx90a:cus=1")
        .command(queue_faults())
        .arg("copy")
        .current_dir(&folder));
    assert_eq!(finished.status, ABORTED);
    assert_matches(
        &finished.stderr,
        r"Memory access fault by GPU node-1 .* (0x12345000)\. Reason: Page not present",
    );
}

#[test]
fn the_runtime_writes_its_own_core_of_the_device_memory() {
    let folder = tempfile::tempdir().unwrap();
    let witness = Sample::new(root().join("tests/dbgapi/witness.hip"))
        .targets(["gfx90a"])
        .flags(["--runtime=6.3.3"]);
    let mut command = Node::with("gfx90a:cus=1").command("sh");
    // The filter keeps the host's core small.
    command.args([
        "-c",
        "ulimit -c unlimited; echo 0 >/proc/self/coredump_filter; echo $$; exec $0 fault",
    ]);
    let finished = run(command.arg(witness.build()).current_dir(&folder));
    assert_eq!(finished.status, ABORTED, "{finished:?}");
    let pid = assert_matches(&finished.stdout, r"^(\d+)$");
    let core = fs::read(folder.path().join(format!("gpucore.{pid}"))).unwrap();
    let holds = |words: &[u32]| {
        core.windows(4 * words.len())
            .any(|bytes| bytes == bytemuck::cast_slice::<_, u8>(words))
    };
    assert!(core.starts_with(b"\x7fELF"));
    assert!(
        holds(&[0xbf80_000d, 0xbf80_000b]),
        "the kernel's mark, from VRAM"
    );
    assert!(
        holds(&[0x70003, 0x70013, 0x70023]),
        "three lanes' private arrays, from scratch"
    );
}

#[test]
fn workgroups_meet_at_the_hardwares_grid_barrier() {
    let sample = Sample::new(root().join("sim/tests/node/services.hip"));
    for target in ["gfx90a", "gfx1030"] {
        let program = sample.clone().targets([target]).flags(["-O2"]).build();
        let output = run(&Node::with(target).command(program)).success();
        assert!(output.ends_with("cooperative: 255\n"), "{output}");
    }
}

#[test]
fn the_largest_cooperative_grid_fits_and_meets_with_and_without_the_hardwares_barrier() {
    let sample = Sample::new(root().join("sim/tests/node/grid_sync.hip"));
    let targets = ["gfx90a", "gfx942", "gfx1100"];
    let program = sample.targets(targets).flags(["-O2"]).build();
    for target in targets {
        let output = run(&Node::with(&format!("{target}:cus=8")).command(&program)).success();
        assert_matches(&output, r"\A(16|32|64) groups, 0 wrong\n");
    }
}

#[test]
fn partitions_divide_a_gpu_and_an_apu_is_one_to_the_runtime() {
    let text = rocminfo(&Node::with("gfx942:qpx,gfx942:apu,gfx942:apu:tpx"));
    assert_eq!(
        captures(&text, r"Compute Unit: +(\d+)")[1..],
        ["76", "76", "76", "76", "228", "76", "76", "76"]
    );
    assert_eq!(
        captures(&text, r"BDFID: +(\d+)")[1..],
        ["768", "769", "770", "771", "512", "512", "513", "514"]
    );
}

#[test]
fn managed_and_registered_memory_events_and_cooperative_launches_work() {
    let expected = "managed: 256\nregistered: 256\ntaken: 6 of 192 GiB\ntoo much: hipErrorOutOfMemory\n\
                    64 MiB came back: 1\nordered: 0 then 3, after the host's pause: 1\ncooperative: 255\n";
    for runtime in ["--runtime=6.1.0", &format!("--runtime={}", rocm())] {
        let sample = Sample::new(root().join("sim/tests/node/services.hip"));
        let program = sample.targets(["gfx942"]).flags(["-O2", runtime]).build();
        assert_eq!(
            run(&Node::with("gfx942").command(program)).success(),
            expected
        );
    }
}
