//! Caches, wave slots and launch registers, as a program that debugs itself sees them.

use wavestub_harness::{Finished, Node, Sample, assert_contains, assert_matches, root, run};

fn self_debug(gpu: &str, arguments: &[&str]) -> Finished {
    let sample = Sample::new(root().join("sim/tests/node/self_debug.hip"));
    let program = sample.targets(["gfx90a", "gfx942"]).flags(["-O2"]).build();
    let folder = tempfile::tempdir().unwrap();
    run(Node::with(gpu)
        .command(program)
        .args(arguments)
        .current_dir(&folder))
}

#[test]
fn waves_fetch_stale_code_until_the_next_suspension() {
    assert_eq!(
        self_debug("gfx90a", &["stale"]).success(),
        "1111\n1111\n2222\n"
    );
}

#[test]
fn with_hazards_new_code_is_stale_even_where_no_wave_has_been() {
    assert_eq!(
        self_debug("gfx90a", &["stale", "unfetched"]).success(),
        "0\n1111\n2222\n"
    );
}

#[test]
fn halted_waves_keep_their_slots_and_the_rest_of_the_grid_waits() {
    for (gpu, saved) in [
        ("gfx90a:cus=1", " 32"),
        ("gfx90a:cus=304", " 9728"),
        ("gfx942", &" 1216".repeat(8)),
    ] {
        assert_eq!(
            self_debug(gpu, &["halted", "20000"]).success(),
            format!("saved:{saved}\n")
        );
    }
}

#[test]
fn a_small_grid_leaves_some_xccs_empty() {
    let output = self_debug("gfx942", &["halted", "3"]).success();
    assert_eq!(
        [" 1", " 0"].map(|count| output.matches(count).count()),
        [3, 5],
        "{output}"
    );
}

#[test]
fn an_overridden_arithmetic_exception_traps_only_outside_the_clamp_mode() {
    let finished = self_debug("gfx90a:cus=1", &["invalid"]);
    assert_eq!(finished.stdout, "survived with the clamp mode\n");
    assert_contains(&finished.stderr, "HSA_STATUS_ERROR_EXCEPTION");
}

#[test]
fn two_threads_run_the_same_instructions_as_one() {
    let saxpy = Sample::new("saxpy.hip").targets(["gfx90a"]).build();
    let [one, two] = ["1", "2"].map(|threads| {
        let node = Node::from_flags(["--gpu", "gfx90a", "--stats", "--threads", threads]);
        let finished = run(node.command(&saxpy).arg("100000"));
        assert_eq!(finished.stdout, "saxpy: 100000 of 100000 right\n");
        assert_matches(&finished.stderr, r"wavesim: (\d{6,}) wave instructions").to_owned()
    });
    assert_eq!(one, two);
}
