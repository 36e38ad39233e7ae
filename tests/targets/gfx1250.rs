//! What only gfx1250 has. The runtime takes it for gfx1201, and the trap handler is the tests' own.

use std::collections::BTreeSet;
use std::process::Command;

use wavestub_harness::{
    Client, Reason, Sample, Session, assert_contains, assert_matches, root, run, scenarios,
};

use crate::{ITEMS, assert_finishes, debug, disguised_job, each_hit, job, mirror};

/// The launcher's word for using `handler.s`.
pub fn handler() -> String {
    let code = Sample::new(root().join("tests/targets/handler.s"))
        .compiler("clang-22")
        .targets([])
        .flags(["--target=amdgcn-amd-amdhsa", "-mcpu=gfx1250", "-c"])
        .build();
    let raw = tempfile::NamedTempFile::new_in(code.parent().unwrap()).unwrap();
    let mut extract = Command::new("llvm-objcopy-22");
    run(extract
        .args(["-Obinary", "-j.text"])
        .args([&code, raw.path()]))
    .success();
    let path = code.with_extension("raw");
    raw.persist(&path).unwrap();
    format!("handler={}", path.display())
}

fn kernel() -> Sample {
    Sample::new(root().join("tests/targets/gfx1250.hip"))
        .compiler("clang++-22")
        .targets(["gfx1250"])
        .flags(["--offload-device-only", "--no-gpu-bundle-output"])
        .flags(["-nogpuinc", "-nogpulib", "-mcode-object-version=5"])
}

/// Debugs two clusters of two workgroups.
fn start(client: Client, code: &Sample) -> Session {
    let words = ["clusters=2".into(), disguised_job("gfx1250", code)];
    debug(client, "gfx1250", &words)
}

/// Runs to a bad access, and gives what the user is told of it.
fn run_to_fault(session: &mut Session, signal: &str, line: &str) -> String {
    let stop = session.resume();
    assert_eq!(stop.reason, Reason::Signal(signal.into()), "{stop:?}");
    assert_eq!(session.frame().place(), kernel().at(line));
    assert_eq!(session.integer("item"), 7);
    session.transcript()
}

scenarios! {
    fn a_wave_of_a_cluster_knows_its_workgroup_and_its_grid(client) {
        let mut session = start(client, &kernel());
        session.break_at(&kernel().at("*cell = sum"));
        let mut places = BTreeSet::new();
        each_hit(&mut session, 12, |session, wave| {
            let group = session.integer("group");
            assert_contains(&wave.name, &format!("mirror ({group},0,0)/"));
            places.insert((group, session.integer("item")));
        });
        assert_eq!((places.len(), places.last()), (12, Some(&(3, 64))));
        assert_eq!(session.integer("gridDim.x"), 4);
        assert_finishes(&mut session, 1);
    }

    fn a_step_over_a_clusters_barrier_brings_its_other_workgroups_along(client) {
        let mut session = start(client, &kernel());
        session.run_to(&kernel().at("int far ="));
        session.delete_all();
        if client == Client::Gdb {
            session.command("set scheduler-locking step");
        }
        let stepped = session.thread().tid;
        for line in ["s_cluster_barrier", "\"v\"(far)", "int sum ="] {
            session.step_over();
            assert_eq!((session.thread().tid, session.frame().place()), (stepped, kernel().at(line)));
        }
        assert_finishes(&mut session, 1);
    }

    fn the_registers_above_v255_are_read_and_written(client) {
        let mut session = start(client, &kernel());
        session.run_to(&kernel().at("int sum ="));
        session.delete_all();
        session.focus_lane(5);
        let far = session.integer("far");
        assert_eq!(i64::from(session.vector("v520")[5]), far);
        session.set_vector_lane("v520", 5, 4242);
        // The second line has a jump by `s_add_pc_i64`, and adds v520.
        session.step_over();
        session.step_over();
        assert_eq!(session.integer("sum - own"), 4242);
        session.assign("sum", "far + own");
        assert_finishes(&mut session, 1);
    }

    fn a_pointer_to_private_memory_leads_to_its_owner(client) {
        let mut session = start(client, &kernel());
        session.run_to(&kernel().at("int far ="));
        session.focus_lane(5);
        let (group, item) = (session.integer("group"), session.integer("item"));
        assert_eq!(session.integer("*mine"), 1000 * group + item);
        assert_eq!(session.integer("(long)(mine == &own)"), 1);
        let theirs = 1000 * group + ITEMS as i64 - 1 - item;
        assert_eq!(session.integer("*theirs"), theirs);
        assert_finishes(&mut session, 1);
    }

    fn optimised_code_runs_and_stops(client) {
        let mut session = start(client, &kernel().flags(["-O2"]));
        session.break_at(&kernel().at("*cell = sum"));
        each_hit(&mut session, 12, |_, _| {});
        assert_finishes(&mut session, 1);
    }

    fn an_access_beyond_lds_stops_the_wave_only_on_request(client) {
        let code = kernel().flags(["-DOVERRUN"]);
        assert_finishes(&mut start(client, &code), 1);

        let mut session = start(client, &code);
        session.monitor("set lds-range on");
        session.monitor("set precise-memory on");
        let told = run_to_fault(&mut session, "SIGBUS", "item + 1000");
        assert_contains(&told, "8-byte write at 0x2000000000001f78 (beyond the workgroup's LDS)");
    }

    fn another_gpu_says_that_it_cannot_check_the_lds_range(client) {
        let mut session = debug(client, "gfx1201", &[job(0, &mirror("gfx1201"))]);
        session.run_to(&crate::at("*cell = far"));
        assert_matches(&session.monitor("set lds-range on"), "no check of the LDS range.*gfx1250");
        assert_finishes(&mut session, 1);
    }

    fn a_fault_has_its_address_from_a_scaled_index_in_a_high_bank(client) {
        let mut session = start(client, &kernel().flags(["-DFAULT"]));
        session.monitor("set precise-memory on");
        let told = run_to_fault(&mut session, "SIGSEGV", "v_mov_b32 v8, -3");
        assert_contains(&told, "4-byte write at 0x1234566c (page not mapped)");
    }
}
