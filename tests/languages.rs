//! Kernels from every language and kind of build that the docs name.

use wavestub_harness::{
    Client, Launch, Sample, Session, assert_contains, assert_matches, gpu, scenarios,
};

/// Debugs a host program that loads `code` at run time and launches `kernel`.
fn launch(client: Client, code: &Sample, kernel: &str) -> Session {
    let launch = Launch::new(Sample::new("launcher.hip").build());
    let mut session = launch.args([code.build(), kernel.into()]).debug(client);
    session.allow_pending_breakpoints();
    session
}

fn functions(session: &mut Session) -> Vec<String> {
    let frames = session.backtrace().into_iter();
    frames.map(|frame| frame.function).collect()
}

/// A work-item's `[column, row]` in launcher.hip's grid.
fn position(session: &mut Session) -> [i64; 2] {
    ["x", "y"].map(|axis| {
        8 * session.integer(&format!("blockIdx.{axis}"))
            + session.integer(&format!("threadIdx.{axis}"))
    })
}

scenarios! {
    fn an_opencl_kernel_stops_by_name_and_steps_by_line(client) {
        let code = Sample::new("matrix.cl");
        let mut session = launch(client, &code, "vector_copy");
        session.run_to("vector_copy");
        assert_eq!(session.frame().function, "vector_copy");
        session.run_to(&code.at("float value ="));
        session.focus_lane(11);
        let [column, row] = position(&mut session);
        assert_eq!(session.integer("index"), 16 * row + column);
        assert_eq!(session.integer("in[7]"), 7);
        session.step_over();
        assert_eq!(session.frame().place(), code.at("out[index] ="));
        assert_eq!(session.integer("value"), 16 * row + column);
        session.assign("value", &(16 * row + column + 5).to_string());
        assert_contains(&session.run_to_exit(0), "total 32645\n");
    }

    fn an_opencl_matrix_multiplication_shows_its_arguments_and_local_tiles(client) {
        for level in ["-O0", "-O2"] {
            let code = Sample::new("matrix.cl").flags([level]);
            let mut session = launch(client, &code, "matrix_multiply");
            session.run_to(&code.at("sum += tile_a"));
            session.focus_lane(0);
            let [column, row] = position(&mut session);
            assert_eq!(session.integer("n"), 16);
            assert_matches(&session.either("p b[3]", "frame variable b[3]"), r"= 1003\b");
            // Optimising, clang declares the tiles only in a copy of the body that never runs.
            if level == "-O0" {
                assert_eq!(session.integer("tile_a[0][5]"), 16 * row + 5);
                assert_eq!(session.integer("tile_b[2][0]"), 1000 + (32 + column) % 7);
            } else {
                assert!(session.try_print("tile_a[0][5]").is_err());
            }
            assert_contains(&session.run_to_exit(0), "total 523794736\n");
        }
    }

    fn an_openmp_target_region_has_frames_and_variables(client) {
        let sample = Sample::new("target.c").compiler("scripts/ompcc").targets([gpu().as_str()]);
        let mut session = Session::start(client, &sample);
        session.run_to(&sample.at("return scaled + 1"));
        assert!(session.thread().is_wave());
        session.focus_lane(4);
        let input = session.integer("threadIdx.x") + 10;
        assert_eq!(session.integer("scaled"), 3 * input);
        assert_eq!(session.backtrace()[1].place(), sample.at("= scale(input"));
        assert_eq!(session.finish(), Some((3 * input + 1).to_string()));
        assert_eq!((session.integer("input"), session.integer("factor")), (input, 3));
        assert_contains(&session.run_to_exit(0), "total 8032\n");
    }

    fn a_kernel_from_hiprtc_has_frames_and_variables(client) {
        let host = Sample::new("runtime_compiled.hip").flags(["-lhiprtc"]);
        let mut session = Launch::new(host.build()).args([gpu()]).debug(client);
        session.allow_pending_breakpoints();
        session.run_to("squares.hip:2");
        session.focus_lane(3);
        assert_eq!(functions(&mut session), ["square", "squares"]);
        assert_eq!(session.integer("value"), 8);
        assert_eq!(session.finish().as_deref(), Some("64"));
        assert_eq!(session.integer("bias"), 5);
        assert_contains(&session.run_to_exit(0), "total 16176\n");
    }

    fn code_without_debug_information_stops_and_unwinds_by_symbol(client) {
        let mut session = Session::start(client, &Sample::new("frames.hip").flags(["-g0"]));
        session.allow_pending_breakpoints();
        session.run_to("quarter");
        assert!(session.thread().is_wave());
        assert_eq!(functions(&mut session), ["quarter", "calls"]);
        session.finish();
        assert_eq!(functions(&mut session), ["calls"]);
        assert_contains(&session.run_to_exit(0), "total 18188\n");
    }

    fn a_breakpoint_in_a_compressed_bundle_is_set_before_the_code_loads(client) {
        let sample = Sample::new("saxpy.hip").flags(["--offload-compress"]);
        let program = std::fs::read(sample.build()).unwrap();
        assert!(memchr::memmem::find(&program, b"CCOB").is_some());
        let mut session = Session::start(client, &sample);
        session.run_to(&sample.at("y[i] = product"));
        assert!(session.thread().is_wave());
        assert_eq!(session.frame().place(), sample.at("y[i] = product"));
        assert_contains(&session.run_to_exit(0), "256 of 256 right");
    }

    fn a_triton_kernel_stops_and_steps_on_lines_of_python(client) {
        let code = Sample::new("add.py").compiler("scripts/tritoncc");
        let code = code.flags(["--signature=*fp32,*fp32,*fp32,i32"]);
        let mut session = launch(client, &code, "add");
        session.run_to(&code.at("x = tl.load"));
        assert_eq!(functions(&mut session), ["add"]);
        assert_eq!(session.frame().place(), code.at("x = tl.load"));
        let mut places = Vec::new();
        while places.last() != Some(&code.at("tl.store")) {
            session.step_over();
            places.push(session.frame().place());
            assert!(places.len() < 20, "{places:?}");
        }
        assert!(places.contains(&code.at("y = tl.load")), "{places:?}");
        assert_contains(&session.run_to_exit(0), "total 289402\n");
    }
}
