//! Unwinds before every instruction of a run, against copies of the wave taken at each call.

use wavestub_arch::instruction::Flow;
use wavestub_harness::{Sample, long};

use super::rig::{Rig, register_word};
use super::*;

const AMD: &str = "scripts/hipcc-amd";
const AMD_10: &str = "scripts/hipcc-amd-10";
const UPSTREAM: &str = "scripts/hipcc";
const KERNEL: &str = "conventions";

fn rig(compiler: &str, target: &str, flags: &[&str]) -> Rig {
    let sample = Sample::new("conventions.hip").compiler(compiler);
    let mut rig = Rig::load(sample.targets([target]).flags(flags.iter().copied()));
    rig.start(KERNEL);
    rig
}

fn next_flow(rig: &Rig) -> Flow {
    let loaded = rig.catalog.find(rig.wave.pc).unwrap();
    let rest = loaded.bias.unload(rig.wave.pc)..loaded.function_at(rig.wave.pc).unwrap().range.end;
    (Instruction::decode(rig.family(), loaded.object.code(rest).unwrap()).unwrap()).flow
}

/// Holds a caller's frame against the wave as it was at the call. No preserved register may be lost.
fn check_caller(
    rig: &Rig,
    frame: &Frame,
    call: &wavestub_isa::Wave,
    returns: bool,
    random: &mut fastrand::Rng,
) -> Result<(), String> {
    let callee = Callee {
        wave: rig,
        frame: &Registers::default(),
        machine: Machine {
            family: rig.family(),
            lanes: rig.lanes(),
        },
    };
    let exec = call.exec() & callee.machine.all_lanes();
    if frame.exec != Some(exec) {
        return Err(format!("exec is {exec:x}, not {:x?}", frame.exec));
    }
    let base = call.sgprs()[33] / callee.machine.stack_scale();
    let in_kernel = rig.catalog.function_name(frame.site()).unwrap() == KERNEL;
    if frame.base != Some(if in_kernel { 0 } else { base }) {
        return Err(format!("the base is {base}, not {:?}", frame.base));
    }
    for _ in 0..2 {
        let lane = random.u32(..rig.lanes());
        for (register, word, preserved) in [
            (Register::Scalar(random.u8(..100)), 0, false),
            (Register::Scalar(random.u8(32..40)), 0, true),
            (Register::Vector(random.u8(..40)), lane, false),
            (Register::Vector(random.u8(40..48)), lane, true),
            (Register::Acc(random.u8(..8)), lane, false),
        ] {
            let found = callee.read(frame.home(register, word));
            let truth = register_word(call, register, word as usize);
            // ROCm 10 does not save the frame pointer in a function that never returns.
            let preserved = preserved && (returns || register != Register::Scalar(33));
            if (preserved || found.is_some()) && found != truth {
                return Err(format!("{register}[{word}] is {truth:x?}, not {found:x?}"));
            }
        }
    }
    Ok(())
}

fn check_every_instruction(compiler: &str, target: &str, flags: &[&str]) {
    let mut rig = rig(compiler, target, flags);
    let mut random = fastrand::Rng::with_seed(3);
    let mut calls: Vec<wavestub_isa::Wave> = Vec::new();
    let mut deepest = 0;
    loop {
        let address = rig
            .catalog
            .find(rig.wave.pc)
            .unwrap()
            .bias
            .unload(rig.wave.pc)
            .0;
        let here = format!("{compiler} {target} {flags:?} at {address:#x}");
        let frames = frames(&rig, &rig.catalog).unwrap();
        let returns: Vec<_> = calls
            .iter()
            .rev()
            .map(|call| call.pc + CALL_BYTES)
            .collect();
        assert!(
            frames[1..].iter().map(|frame| frame.pc).eq(returns),
            "{here}: {} frames",
            frames.len()
        );
        for (depth, (frame, call)) in frames[1..].iter().zip(calls.iter().rev()).enumerate() {
            let returns = rig.catalog.function_name(frames[depth].site()).unwrap() != "finish";
            check_caller(&rig, frame, call, returns, &mut random)
                .unwrap_or_else(|fault| panic!("{here}, caller {depth}: {fault}"));
        }
        deepest = deepest.max(calls.len());
        if matches!(next_flow(&rig), Flow::Call(..) | Flow::SwapPc { .. }) {
            calls.push(rig.wave.clone());
        }
        if !rig.step() {
            break;
        }
        calls.pop_if(|call| call.pc + CALL_BYTES == rig.wave.pc);
    }
    assert!(
        deepest >= 3,
        "the compiler left only {deepest} nested calls"
    );
}

#[test]
fn upstream_frames_are_right_at_every_instruction() {
    for level in ["-O0", "-O2"] {
        check_every_instruction(UPSTREAM, "gfx90a", &[level]);
    }
}

#[test]
fn amd_frames_are_right_at_every_instruction() {
    for level in ["-O0", "-O2"] {
        check_every_instruction(AMD, "gfx90a", &[level]);
        check_every_instruction(AMD_10, "gfx90a", &[level]);
    }
}

#[test]
fn frames_are_right_at_every_instruction_on_the_other_families() {
    check_every_instruction(UPSTREAM, "gfx942", &["-O2"]);
    check_every_instruction(UPSTREAM, "gfx1030", &["-O2"]);
    check_every_instruction(AMD, "gfx1100", &["-O2"]);
    check_every_instruction(UPSTREAM, "gfx1201", &["-O2", "-mwavefrontsize64"]);
    let targets = [
        "gfx906", "gfx908", "gfx942", "gfx950", "gfx1010", "gfx1030", "gfx1100", "gfx1201",
    ];
    for target in targets.into_iter().filter(|_| long()) {
        for (compiler, level) in [
            (UPSTREAM, "-O0"),
            (UPSTREAM, "-O2"),
            (AMD, "-O0"),
            (AMD, "-O2"),
            (AMD_10, "-O0"),
            (AMD_10, "-O2"),
        ] {
            check_every_instruction(compiler, target, &[level]);
        }
    }
}

#[test]
fn call_frame_information_alone_unwinds_from_each_call() {
    let mut rig = rig(AMD, "gfx90a", &["-O2"]);
    let (object, mut checked) = (rig.object(), 0);
    let table = cfi::Table::read(&object);
    let machine = Machine {
        family: rig.family(),
        lanes: rig.lanes(),
    };
    while rig.step() {
        let frames = frames(&rig, &rig.catalog).unwrap();
        let innermost = unwind(
            &rig,
            &rig.catalog,
            &mut frames[0].clone(),
            &Registers::default(),
        );
        let mut registers = innermost
            .map(|(_, registers)| registers)
            .unwrap_or_default();
        for pair in frames[1..].windows(2) {
            let address = rig
                .catalog
                .find(pair[0].pc)
                .unwrap()
                .bias
                .unload(pair[0].site());
            let row = table.row(address).unwrap();
            let callee = Callee {
                wave: &rig,
                frame: &registers,
                machine,
            };
            let mut caller = Caller::by_convention(callee, &row);
            described::apply(callee, &row, &mut caller);
            assert_eq!(caller.return_address(callee), Some(pair[1].pc));
            assert_eq!(caller.exec(), pair[1].exec);
            registers = Registers(Some(Rc::new(caller)));
            checked += 1;
        }
    }
    assert!(checked > 1000);
}

#[test]
fn corrupt_stacks_and_code_end_the_backtrace() {
    let mut random = fastrand::Rng::with_seed(4);
    let mut rig = rig(AMD, "gfx90a", &["-O2"]);
    while frames(&rig, &rig.catalog).unwrap().len() < 4 {
        assert!(rig.step());
    }
    let (object, wave) = (rig.object(), rig.wave.clone());
    let stack = rig.stack(0x2000).to_vec();
    let offset = |bytes: &[u8]| bytes.as_ptr().addr() - object.bytes().as_ptr().addr();
    let frames_section = object.section_data(".debug_frame").unwrap();
    let text = object
        .sections()
        .iter()
        .find_map(|section| section.code.clone())
        .unwrap();
    for _ in 0..if long() { 2000 } else { 60 } {
        let mut bytes = object.bytes().to_vec();
        for section in [&text, &frames_section] {
            for _ in 0..random.usize(..100) {
                bytes[offset(section) + random.usize(..section.len())] = random.u8(..);
            }
        }
        let mut rig = Rig::from_elf(bytes);
        rig.wave = wave.clone();
        rig.stack(stack.len()).copy_from_slice(&stack);
        for _ in 0..random.usize(..4) {
            rig.wave.sgprs_mut()[random.usize(30..36)] = random.u32(..) >> random.u32(..32);
            rig.wave.vgprs[random.usize(40..44)][random.usize(..6)] = random.u32(..);
        }
        let frames = frames(&rig, &rig.catalog).unwrap();
        assert_eq!(frames[0].pc, wave.pc);
        assert!(frames.len() <= MOST_FRAMES);
        let object = rig.object();
        for function in object.functions() {
            let ranges = framed(&object, function);
            assert!(
                ranges
                    .iter()
                    .all(|range| function.range.contains(&range.start))
            );
        }
    }
}
