//! An ordinary HIP program on wavesim, judged by the same source run on the host.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use wavestub_harness::{
    Node, Sample, assert_contains, assert_matches, known_relative, long, root, run,
};
use wavestub_isa::Target;

/// The command that runs the program, compiled for `target`, on a GPU of that kind.
fn program(target: &str, flags: &[&str]) -> Command {
    let source = Sample::new(root().join("sim/tests/programs/ordinary.hip"));
    // HIP's headers refuse wave64 on RDNA by this macro, though the runtime takes such code.
    let unaware = ["-U__AMDGCN_WAVEFRONT_SIZE", "-DRDNA_WAVE64"];
    let wave64 = flags.contains(&"-mwavefrontsize64");
    let built = source
        .flags(unaware.into_iter().filter(|_| wave64))
        .targets([target])
        .flags(["-std=c++20", "-g0"])
        .flags(flags.iter().copied())
        .build();
    let node = Node::with(target);
    match known_relative(target) {
        relative if relative == target => node.command(built),
        relative => node.command(relabel(built, [target, relative])),
    }
}

/// Copies a program, changing the target that its code objects claim but not their code.
fn relabel(program: PathBuf, [name, new_name]: [&str; 2]) -> PathBuf {
    const AMDGPU_ELF: &[u8] = b"\x7fELF\x02\x01\x01\x40";
    const E_FLAGS: usize = 48;
    let [number, new_number] =
        [name, new_name].map(|name| wavestub_arch::Target::from_name(name).unwrap().elf_mach);
    let mut bytes = fs::read(&program).expect("the program was built");
    for at in 0..bytes.len() {
        if bytes[at..].starts_with(name.as_bytes()) {
            bytes[at..at + name.len()].copy_from_slice(new_name.as_bytes());
        } else if bytes[at..].starts_with(AMDGPU_ELF) && bytes[at + E_FLAGS] == number {
            bytes[at + E_FLAGS] = new_number;
        }
    }
    let copy = program.with_extension("relabelled");
    fs::copy(&program, &copy).expect("the folder is writable");
    fs::write(&copy, bytes).expect("the copy is writable");
    copy
}

#[track_caller]
fn agrees_with_the_host(target: &str, flags: &[&str]) {
    let output = run(program(target, flags).arg(if long() { "4" } else { "1" })).success();
    assert_contains(&output, "item 66 of 70: 2.500 0x10000000000\n");
    let wave64 = target.starts_with("gfx9") || flags.contains(&"-mwavefrontsize64");
    assert_contains(&output, if wave64 { "waves of 64" } else { "waves of 32" });
    assert_matches(&output, r"(?m)^0 of (\d{6,}) wrong$");
}

/// The assertion's message comes by a call to the host, and its abort through the trap handler.
#[track_caller]
fn reports_a_failed_assertion(target: &str, flags: &[&str]) {
    let finished = run(program(target, flags).arg("assert"));
    let said = finished.stdout + &finished.stderr;
    assert_contains(&said, "Device-side assertion `threadIdx.x < limit' failed");
    assert_contains(&said, "HSA_STATUS_ERROR_EXCEPTION");
    assert_ne!(finished.status, 0);
}

macro_rules! runs_right {
    ($($name:ident: $target:literal $($flag:literal)*,)*) => {$(
        #[test]
        fn $name() {
            agrees_with_the_host($target, &[$($flag),*]);
            reports_a_failed_assertion($target, &[$($flag),*]);
        }
    )*};
}

runs_right! {
    gfx906_runs_optimised_code: "gfx906" "-O2",
    gfx908_runs_optimised_code: "gfx908" "-O2",
    gfx90a_runs_unoptimised_code: "gfx90a" "-O0",
    gfx90a_runs_optimised_code: "gfx90a" "-O2",
    gfx942_runs_unoptimised_code: "gfx942" "-O0",
    gfx950_runs_optimised_code: "gfx950" "-O2",
    gfx1010_runs_optimised_code_in_wave64: "gfx1010" "-O2" "-mwavefrontsize64",
    gfx1030_runs_unoptimised_code: "gfx1030" "-O0",
    gfx1100_runs_optimised_code: "gfx1100" "-O2",
    gfx1201_runs_optimised_code: "gfx1201" "-O2",
}

/// Without `WAVESTUB_LONG=1`, this covers only the one family that the tests above leave out.
#[test]
fn every_target_runs_at_each_level_and_wave_size() {
    if !long() {
        return agrees_with_the_host("gfx1151", &["-O2"]);
    }
    for target in Target::ALL {
        for level in ["-O0", "-O2"] {
            agrees_with_the_host(target.name, &[level]);
            if target.family.generation() >= 10 {
                agrees_with_the_host(target.name, &[level, "-mwavefrontsize64"]);
            }
        }
    }
}
