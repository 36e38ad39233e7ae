//! How a wave enters and leaves the trap handler, and what else makes it yield.

use wavestub_isa::hwreg::{exception, excp_flag_priv, mode, status, trap_ctrl, trapsts};
use wavestub_isa::{Access, Fault, FaultCause, Trap, TrapHandler, Watch, WatchMode, Yield};

use crate::bench::{Bench, DOORBELL, MEMORY_SIZE};

const HANDLER: u64 = 0x100;

/// A wave that runs `source`, with a handler that sleeps and then returns to ttmp0.
fn handled(target: &str, source: &str) -> Bench {
    let handler = "s_sleep 1; s_rfe_b64 ttmp[0:1]";
    let mut bench = Bench::with(
        target,
        &format!("{source}; s_endpgm; .org {HANDLER}; {handler}"),
    );
    bench.handler = TrapHandler {
        entry: HANDLER,
        tma: 0x12_0000_0034,
        debugger_present: true,
    };
    bench
}

#[test]
fn s_trap_leaves_its_address_and_id_where_each_family_has_them() {
    for (target, high, debug_flag) in [
        ("gfx90a", 3 << 16, 11),
        ("gfx942", 3 << 16, 13),
        ("gfx1201", 3 << 28, 11),
    ] {
        let mut bench = handled(target, "s_cmp_eq_u32 0, 0; s_trap 3");
        assert_eq!(bench.run(9), Yield::Sleep);
        assert!(bench.wave.is_privileged());
        let ttmps = bench.wave.ttmps();
        assert_eq!(
            [ttmps[0], ttmps[1], ttmps[14], ttmps[15]],
            [4, high, 0x34, 0x12]
        );
        assert_eq!(ttmps[debug_flag], 1 << 23);
        let scc = if target == "gfx1201" {
            1 << 9
        } else {
            status::SCC
        };
        assert_eq!(ttmps[12] & (scc | status::PRIV), scc);
    }
}

#[test]
fn a_step_traps_once_after_each_instruction_outside_the_handler() {
    let flags = [
        ("gfx90a", 0),
        ("gfx942", 1 << 25),
        ("gfx1100", 1 << 20),
        ("gfx1201", 1 << 11),
    ];
    for (target, flag) in flags {
        let mut bench = handled(target, "s_mov_b32 s0, 0x1234; s_branch 1; s_nop 0");
        (bench.wave.mode, bench.wave.trap_ctrl) = (mode::DEBUG_EN, trap_ctrl::TRAP_AFTER_INST);
        for next in [8, 16] {
            assert_eq!(bench.run(9), Yield::Sleep);
            assert_eq!(
                (bench.wave.ttmps()[0], bench.wave.trapsts),
                (next, flag),
                "{target}"
            );
        }
        assert_eq!(bench.run(9), Yield::End);
    }
}

#[test]
fn a_halt_set_in_the_handler_holds_from_its_return() {
    let mut bench = handled("gfx90a", "s_nop 0");
    bench.wave.raise(Trap::Flagged, &bench.handler);
    bench.wave.set_halt(true);
    assert_eq!([bench.run(9), bench.run(9)], [Yield::Sleep, Yield::Halt]);
    assert_eq!(bench.wave.pc, 0);
}

#[test]
fn a_barrier_holds_the_pc_until_it_is_passed() {
    for (target, source, at) in [
        ("gfx90a", "s_barrier", 0),
        ("gfx1201", "s_barrier_signal -1; s_barrier_wait -1", 4),
    ] {
        let mut bench = handled(target, source);
        if at != 0 {
            assert_eq!(bench.run(9), Yield::BarrierSignal);
        }
        assert_eq!(
            [bench.run(9), bench.run(9)],
            [Yield::Barrier, Yield::Barrier]
        );
        assert_eq!(bench.wave.pc, at);
        bench.wave.pass_barrier(&bench.handler);
        assert_eq!(bench.run(9), Yield::End);
    }
}

#[test]
fn a_grid_barrier_says_how_many_waves_meet() {
    let mut bench = handled(
        "gfx90a",
        "v_mov_b32 v2, 6; ds_gws_init v2 gds; ds_gws_barrier v2 gds",
    );
    assert_eq!(
        (bench.run(9), bench.wave.pc),
        (Yield::GridBarrier { waves: 7 }, 12)
    );
    bench.wave.pass_grid_barrier(&bench.handler);
    assert_eq!((bench.run(9), bench.wave.pc), (Yield::End, 20));
}

#[test]
fn messages_fetch_the_doorbell_and_send_an_interrupt() {
    let asks = [
        (
            "gfx90a",
            "s_sendmsg sendmsg(MSG_GET_DOORBELL); s_mov_b32 m0, exec_lo",
        ),
        (
            "gfx1100",
            "s_sendmsg_rtn_b32 s0, sendmsg(MSG_RTN_GET_DOORBELL); s_mov_b32 m0, s0",
        ),
    ];
    for (target, ask) in asks {
        let mut bench = handled(target, &format!("{ask}; s_sendmsg sendmsg(MSG_INTERRUPT)"));
        assert_eq!(
            bench.run(9),
            Yield::Interrupt {
                m0: DOORBELL,
                privileged: false
            }
        );
    }
}

#[test]
fn a_store_that_runs_off_the_memory_completes_its_other_lanes() {
    let mut bench = handled(
        "gfx90a",
        "v_lshlrev_b32 v1, 2, v0; global_store_dword v1, v0, s[0:1]",
    );
    bench.wave.sgprs_mut()[0] = MEMORY_SIZE as u32 - 12;
    let fault = Fault {
        address: MEMORY_SIZE as u64,
        access: Access::Write,
        cause: FaultCause::NotPresent,
    };
    assert_eq!(bench.run(9), Yield::Fault(fault));
    assert_eq!((bench.wave.pc, bench.memory.0[MEMORY_SIZE - 4]), (12, 2));
    bench.wave.raise(Trap::Memory(fault.cause), &bench.handler);
    assert_eq!(bench.wave.trapsts, trapsts::MEM_VIOL | trapsts::XNACK_ERROR);
}

#[test]
fn an_address_in_no_aperture_is_no_page_fault() {
    let mut bench = handled("gfx1201", "v_mov_b32 v1, 0x70000; flat_load_b32 v2, v[0:1]");
    let Yield::Fault(fault) = bench.run(9) else {
        panic!("no fault")
    };
    bench.wave.raise(Trap::Memory(fault.cause), &bench.handler);
    assert_eq!(
        (fault.address, bench.wave.trapsts),
        (7 << 48, excp_flag_priv::MEM_VIOL)
    );
}

#[test]
fn a_watch_sees_only_its_range_and_its_kind_of_access() {
    let source = "global_load_ubyte v1, v0, s[0:1] offset:0x800
        global_store_byte v0, v0, s[0:1] offset:0x7c0
        global_store_byte v0, v0, s[0:1] offset:0x7c1";
    let mut bench = handled("gfx90a", source);
    bench.watches[2] = Some(Watch {
        address: 0x800,
        mask: !0x3f,
        mode: WatchMode::NonRead,
    });
    bench.wave.enable_traps(1 << 7);
    assert_eq!(bench.run(9), Yield::Watch);
    assert_eq!(
        (bench.wave.pc, bench.wave.trapsts),
        (24, trapsts::ADDR_WATCH[2])
    );
}

#[test]
fn arithmetic_exceptions_trap_when_enabled_and_not_clamped() {
    let cases = [
        ("v_rcp_f32 v1, 0", exception::DIVIDE_BY_ZERO),
        ("v_div_fixup_f32 v1, 0, 0, 1.0", exception::DIVIDE_BY_ZERO),
        ("v_sqrt_f64 v[2:3], -1.0", exception::INVALID),
        (
            "v_exp_f32 v1, 0x44000000",
            exception::OVERFLOW | exception::INEXACT,
        ),
        ("v_add_f32 v1, 1.0, v0", exception::INPUT_DENORMAL),
        ("v_rcp_iflag_f32 v1, 0", exception::INTEGER_DIVIDE_BY_ZERO),
    ];
    for (source, raised) in cases {
        let mut bench = handled("gfx90a", source);
        let quiet = bench.wave.clone();
        bench.wave.enable_traps(exception::ALL);
        let mut clamped = bench.wave.clone();
        clamped.mode |= mode::DX10_CLAMP;
        assert_eq!(
            (bench.run(9), bench.wave.trapsts),
            (Yield::Arithmetic, raised),
            "{source}"
        );
        for wave in [quiet, clamped] {
            bench.wave = wave;
            assert_eq!(bench.run(9), Yield::End, "{source}");
        }
    }
}

#[test]
fn a_wave_traps_once_before_its_end() {
    let mut bench = handled("gfx1100", "s_nop 0");
    bench.wave.enable_traps(1 << 31);
    assert_eq!(bench.run(9), Yield::Sleep);
    assert_eq!(
        (bench.wave.ttmps()[0], bench.wave.trapsts),
        (4, trapsts::GFX11_WAVE_END)
    );
    assert_eq!(bench.run(9), Yield::End);
}

#[test]
fn an_illegal_word_traps_and_an_unmodelled_instruction_is_named() {
    let mut bench = handled("gfx90a", "s_nop 0; .long 0xffffffff");
    assert_eq!(bench.run(9), Yield::Sleep);
    assert_eq!(
        (bench.wave.ttmps()[0], bench.wave.trapsts),
        (4, trapsts::ILLEGAL_INST)
    );

    let mut bench = handled("gfx90a", "s_nop 0; s_setvskip s0, s1");
    let Yield::Unknown(unknown) = bench.run(9) else {
        panic!("it ran")
    };
    assert_eq!(
        unknown.to_string(),
        "unknown gfx90a instruction at 0x4: s_setvskip, encoded as BF100100"
    );
}

#[test]
fn a_code_write_is_seen_only_after_an_invalidation() {
    let mut bench = Bench::with("gfx90a", "s_sleep 1; s_mov_b32 s0, 1");
    assert_eq!(bench.run(9), Yield::Sleep);
    bench.memory.0[4] += 1;
    assert_eq!((bench.run(9), bench.wave.sgprs()[0]), (Yield::End, 1));
    bench.wave.pc = 4;
    bench.code.invalidate();
    assert_eq!((bench.run(9), bench.wave.sgprs()[0]), (Yield::End, 2));
}
