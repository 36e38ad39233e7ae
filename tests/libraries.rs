//! Breakpoints, faults and hangs inside real libraries, on ROCm 7. Only `scripts/test --libraries`
//! runs these, since they need gigabytes from a suite of Debian that moves.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;
use wavestub_harness::{
    Client, Launch, Node, Sample, Session, Stop, assert_contains, assert_matches, binary, gpu,
    root, run, scenarios, toolchain,
};

/// What the samples give a library in place of an array, when they are to fault.
const UNMAPPED: &str = "0x12345000";

fn sample(source: &str, flags: &[&str]) -> Sample {
    assert_eq!(
        wavestub_harness::rocm(),
        "7",
        "run scripts/test --libraries"
    );
    let sample = Sample::new(format!("libraries/{source}"));
    sample.flags(["--libraries"]).flags(flags.iter().copied())
}

fn debug(client: Client, launch: Launch) -> Session {
    let mut session = launch.debug(client);
    session.allow_pending_breakpoints();
    session
}

/// Debian builds no rocBLAS for gfx950, which runs gfx942's code if the runtime is told to.
fn blas() -> Launch {
    let launch = Launch::new(sample("blas.hip", &["-lrocblas"]).build());
    match gpu().as_str() {
        "gfx950" => launch.env("HSA_OVERRIDE_GFX_VERSION", "9.4.2"),
        _ => launch,
    }
}

fn fft() -> Launch {
    Launch::new(sample("fft.hip", &["-lrocfft"]).build())
}

fn prim() -> Sample {
    sample("prim.hip", &["-O2"])
}

/// Runs a script with the packages of one of the toolchain's folders, and with no earlier kernels.
fn python(packages: &str, script: &str, cache: &tempfile::TempDir) -> Launch {
    let mut versions = fs::read_dir(toolchain().join(packages).join("lib")).unwrap();
    let version = versions.next().unwrap().unwrap();
    let library = format!("-l:lib{}.so.1.0", version.file_name().display());
    // CuPy asks hipcc where the headers are.
    let path = format!(
        "{}/scripts:{}",
        root().display(),
        std::env::var("PATH").unwrap()
    );
    let text = |path: PathBuf| path.display().to_string();
    Launch::new(sample("python.hip", &[&library]).build())
        .args([
            "-B".into(),
            root().join("tests/kernels/libraries").join(script),
        ])
        .env("PYTHONPATH", &text(version.path().join("site-packages")))
        .env("ROCM_HOME", &text(toolchain().join("rocm-7/usr")))
        .env("CPATH", &text(toolchain().join("libraries/include")))
        .env("PATH", &path)
        .env("CUPY_CACHE_DIR", &text(cache.path().into()))
        .env("TRITON_HOME", &text(cache.path().into()))
        .env("TRITON_DEFAULT_FP_FUSION", "1")
}

/// Continues to a bad access in a kernel whose name matches, and has the program fail by it.
fn resume_to_fault(session: &mut Session, kernel: &str) -> Stop {
    let stop = session.resume();
    stop.assert_signal("SIGSEGV");
    assert_matches(&stop.text, &format!("memory violation.*{kernel}"));
    assert!(session.thread().is_wave());
    assert_matches(&session.backtrace().last().unwrap().text, kernel);
    stop
}

/// Continues to the entry of a kernel whose full name only the library knows, and gives that name.
fn catch_kernel(session: &mut Session, pattern: &str) -> String {
    session.monitor(&format!("break-on-launch {pattern}"));
    session.resume();
    assert!(session.thread().is_wave());
    session.frame().function
}

fn two_gpus() -> Node {
    Node::with(&[gpu(), gpu()].join(","))
}

/// On gfx942 RCCL insists on the second, unless it can read the firmware's version from sysfs.
const FOR_RCCL: [(&str, &str); 2] = [("NCCL_P2P_DISABLE", "1"), ("HSA_NO_SCRATCH_RECLAIM", "1")];

fn all_reduce() -> Sample {
    sample("all_reduce.hip", &["-lrccl"])
}

scenarios! {
    fn rocblas_stops_at_a_breakpoint(client) {
        let mut session = debug(client, blas());
        session.run_to("rocblas_axpy_kernels.hpp:110");
        let frame = session.frame();
        assert_eq!(frame.function, "rocblas_saxpy_2_kernel");
        assert_eq!(frame.place(), "rocblas_axpy_kernels.hpp:110");
        assert_eq!(session.integer("n__at_launch"), 256);
        assert_eq!(session.integer("x__at_launch[37]"), 37);
        assert_contains(&session.run_to_exit(0), "last 511\n");
    }

    fn rocblas_reports_a_fault(client) {
        let mut session = debug(client, blas().args(["fault"]));
        resume_to_fault(&mut session, "rocblas_saxpy_2_kernel");
        assert_eq!(session.backtrace().last().unwrap().file, "rocblas_axpy_kernels.hpp");
        assert_eq!(format!("{:#x}", session.integer("y__at_launch")), UNMAPPED);
        assert_eq!(session.integer("n__at_launch"), 256);
    }

    fn rocfft_stops_at_a_breakpoint(client) {
        // The kernel is compiled for the plan, and named after it.
        let kernel = catch_kernel(&mut debug(client, fft()), "fft_rtc_*");
        assert_contains(&kernel, "fft_rtc_fwd_len_16_");
        let mut session = debug(client, fft());
        session.run_to(&kernel);
        assert!(session.thread().is_wave());
        assert_eq!(session.frame().function, kernel);
        assert_contains(&session.run_to_exit(0), "first 48\n");
    }

    fn rocfft_reports_a_fault(client) {
        let mut session = debug(client, fft().args(["fault"]));
        resume_to_fault(&mut session, "fft_rtc_fwd_len_16_");
        assert_contains(&session.monitor("info dispatches"), UNMAPPED);
    }

    fn rocprim_stops_at_a_breakpoint(client) {
        let mut session = debug(client, Launch::new(prim().build()));
        session.run_to(&prim().at("return left > right"));
        let frames = session.backtrace();
        assert_eq!(frames[0].place(), prim().at("return left > right"));
        assert!(frames.iter().any(|it| it.file == "device_reduce.hpp"), "{frames:?}");
        assert_contains(&frames.last().unwrap().function, "trampoline_kernel");
        assert_contains(&session.run_to_exit(0), "largest 1255\n");
    }

    fn rocthrust_shows_a_functors_members_and_a_lambdas_captures(client) {
        let thrust = sample("thrust.hip", &["-O3"]);
        let mut session = debug(client, Launch::new(thrust.build()));
        // lldb would also stop at the start of `main`.
        session.either("echo", "settings set target.move-to-nearest-code false");
        session.run_to(&thrust.at("in the functor"));
        assert_eq!(session.print("slope"), "2.5");
        assert_contains(&session.monitor("focus"), " hip_rocprim::__parallel_for::kernel<...> (");
        session.run_to(&thrust.at("in the lambda"));
        assert_eq!([session.print("scale"), session.print("cells[299]")], ["1.5", "8"]);
        session.run_to_exit(0);
    }

    fn rocprim_reports_a_fault(client) {
        let mut session = debug(client, Launch::new(prim().build()).args(["fault"]));
        resume_to_fault(&mut session, "trampoline_kernel");
        let frames = session.backtrace();
        assert!(frames.iter().any(|it| it.file == "device_reduce.hpp"), "{frames:?}");
        assert_contains(&session.monitor("info dispatches"), UNMAPPED);
    }

    fn cupy_stops_at_a_breakpoint(client) {
        let cache = tempfile::tempdir().unwrap();
        let mut session = debug(client, python("cupy", "gather_cupy.py", &cache));
        session.run_to("gather");
        assert!(session.thread().is_wave());
        assert_ne!(session.frame().line, 0);
        assert_matches(&session.monitor("info dispatches"), r"\bstride=2\b");
        assert_contains(&session.run_to_exit(0), "total 4032\n");
    }

    fn cupy_reports_a_fault(client) {
        let cache = tempfile::tempdir().unwrap();
        let mut session = debug(client, python("cupy", "gather_cupy.py", &cache).args(["fault"]));
        resume_to_fault(&mut session, "gather");
        assert_ne!(session.backtrace().last().unwrap().line, 0);
        assert_matches(&session.monitor("info dispatches"), r"\bstride=16777216\b");
    }

    fn triton_stops_at_a_breakpoint(client) {
        let (cache, source) = (tempfile::tempdir().unwrap(), sample("gather_triton.py", &[]));
        let mut session = debug(client, python("triton", "gather_triton.py", &cache));
        let store = source.at("tl.store(out + offsets");
        session.run_to(&store);
        let frame = session.frame();
        assert_eq!((frame.place(), frame.function), (store, "gather".into()));
        assert_contains(&session.run_to_exit(0), "total 4032\n");
    }

    fn triton_reports_a_fault(client) {
        let cache = tempfile::tempdir().unwrap();
        let launch = python("triton", "gather_triton.py", &cache);
        let mut session = debug(client, launch.args(["fault"]));
        resume_to_fault(&mut session, "gather");
        assert_eq!(session.frame().file, "gather_triton.py");
    }

    fn rccl_shows_lines_and_variables(client) {
        let launch = Launch::new(all_reduce().build()).on(two_gpus());
        let launch = FOR_RCCL.into_iter().fold(launch, |launch, (name, value)| launch.env(name, value));
        let mut session = debug(client, launch);
        session.run_to("runRing");
        let frames = session.backtrace();
        // lldb may stop in a function that is inlined at the start.
        let depth = frames.iter().position(|it| it.text.contains("runRing<")).unwrap();
        assert_eq!(frames[depth].file, "all_reduce.h");
        session.select_frame(depth);
        assert_eq!(session.integer("nthreads"), session.integer("blockDim.x"));
        assert_contains(&frames.last().unwrap().function, "ncclDevKernel_Generic");
        assert_contains(&session.run_to_exit(0), "sum 82\n");
    }
}

#[test]
fn a_report_of_a_fault_in_rocblas_has_the_line_and_the_launchs_arguments() {
    let mut command = Node::default().command(binary("wavestub"));
    command.envs((gpu() == "gfx950").then_some(("HSA_OVERRIDE_GFX_VERSION", "9.4.2")));
    let program = sample("blas.hip", &["-lrocblas"]).build();
    let report = run(command.args(["run", "--"]).arg(program).arg("fault")).stderr;
    assert_matches(
        &report,
        r"rocblas_saxpy_2_kernel<.*rocblas_axpy_kernels\.hpp:\d+$",
    );
    assert_contains(&report, &format!("y__at_launch = {UNMAPPED}\n"));
    assert_matches(&report, r"work-item \(\d+,0,0\): .*-byte read at 0x12345");
    assert_matches(
        &report,
        r"launched by thread.*\n(?:.+\n)*.*main at .*blas\.hip",
    );
}

#[test]
fn a_report_of_a_fault_in_cupy_has_the_scripts_line_and_tells_of_the_pool() {
    let cache = tempfile::tempdir().unwrap();
    let launch = python("cupy", "gather_cupy.py", &cache).args(["fault"]);
    let mut session = debug(Client::Gdb, launch.flags(["--track"]));
    resume_to_fault(&mut session, "gather");
    let launch = session.monitor("info launch");
    assert_matches(&launch, r"gather_cupy\.py:\d+");
    let block = assert_matches(&launch, r"(0x7[0-9a-f]{11}).*allocation");
    assert_matches(
        &session.monitor(&format!("whose {block}")),
        "CuPy.*pool|pool.*CuPy",
    );
}

#[test]
fn a_snapshot_shows_where_a_hung_all_reduce_waits() {
    // The kernel reaches its wait a moment after the launch.
    let script = r#"set -e
        coproc "$1" hang
        trap 'kill $COPROC_PID' EXIT
        grep -q -m 1 'launched on 1' <&"${COPROC[0]}"
        until "$0" snapshot --json "$COPROC_PID" | grep -E 'readLL|waitPeer'; do :; done"#;
    let mut command = two_gpus().command("bash");
    command.envs(FOR_RCCL).env("HSA_ENABLE_DEBUG", "1");
    let command = command.args(["-c", script]).arg(binary("wavestub"));
    let report = run(command.arg(all_reduce().build())).success();
    let report: Value = serde_json::from_str(&report).unwrap();
    let stack = |group: &Value| {
        let frames = group["frames"].as_array().unwrap().iter();
        let lines = frames.map(|it| format!("{} {}:{}\n", it["function"], it["file"], it["line"]));
        lines.collect::<String>()
    };
    let stacks: Vec<_> = report["groups"]
        .as_array()
        .unwrap()
        .iter()
        .map(stack)
        .collect();
    let stacks = stacks.join("\n");
    assert_matches(
        &stacks,
        r#"^"(?:readLL|waitPeer).*prims_\w+\.h":\d+\n(?:.+\n)*.*runRing.*all_reduce\.h":\d+\n(?:.+\n)*"ncclDevKernel_Generic.*:\d+\n$"#,
    );
    assert_matches(&stacks, r#"^"main" .*all_reduce\.hip":\d+$"#);
}

/// Checks all of a job, and gives the lines that list its findings.
fn findings_in(launch: Launch) -> Vec<String> {
    let text = run(&launch.command_for(&["check", "--all"])).stderr;
    println!("{text}");
    assert_matches(&text, r"^Checked: [1-9]\d* of ");
    assert!(!text.contains("Not checked"), "{text}");
    let lines = wavestub_harness::captures(&text, r"^  \d+\. (.*),");
    lines.into_iter().map(String::from).collect()
}

fn workload(library: &str) -> Launch {
    Launch::new(sample("workload.hip", &["-O3", "-lrocblas", "-lrocfft"]).build()).args([library])
}

#[test]
fn check_passes_rocprim() {
    assert_eq!(findings_in(workload("prim")), [""; 0]);
}

#[test]
fn check_passes_rocblas() {
    assert_eq!(findings_in(workload("blas")), [""; 0]);
}

#[test]
fn check_passes_rocfft() {
    assert_eq!(findings_in(workload("fft")), [""; 0]);
}

#[test]
fn check_passes_cupy_and_triton() {
    for package in ["cupy", "triton"] {
        let cache = tempfile::tempdir().unwrap();
        let launch = python(package, &format!("gather_{package}.py"), &cache);
        assert_eq!(findings_in(launch.env("MORE_WORK", "1")), [""; 0]);
    }
}
