//! Breakpoints, steps, inspection, attaching and detaching.

use std::collections::{BTreeMap, BTreeSet};

use wavestub_arch::instruction::Flow;
use wavestub_arch::{AddressSpace, Register};

use super::{Rig, families, on, small_gpu};
use crate::gpu::{Action, Error, Event, Gpu, Lane, Others, StopReason, WaveId};
use crate::replay::Prediction;

/// Runs `exchange` with a breakpoint on each of its instructions, and counts each wave's hits.
fn pass_every_instruction(rig: &mut Rig, groups: usize) {
    let addresses = |name| {
        rig.listing(name)
            .into_iter()
            .map(|(address, _)| address)
            .collect::<Vec<_>>()
    };
    let (kernel, function) = (addresses("exchange"), addresses("twice"));
    for &address in kernel.iter().chain(&function) {
        rig.gpu.insert_breakpoints(&[address]).unwrap();
    }
    rig.start(&format!("exchange {groups} 128"));
    let mut hits: BTreeMap<WaveId, Vec<u64>> = BTreeMap::new();
    let wrong = rig.until("the round has ended", |rig| {
        if !rig.events.is_empty() {
            while !rig.events.is_empty() {
                let (wave, stop) = rig.stop();
                assert_eq!(stop.reason, StopReason::Breakpoint);
                hits.entry(wave)
                    .or_default()
                    .push(rig.gpu.wave(wave).unwrap().pc());
            }
            rig.gpu.resume(&[], Others::Continue).unwrap();
        }
        rig.verdict()
    });
    assert_eq!((wrong, hits.len()), (0, groups * rig.waves_of(128)));
    for path in hits.values() {
        let count = |address: &u64| path.iter().filter(|pc| *pc == address).count();
        assert!(
            function.iter().all(|address| count(address) == 2),
            "{path:x?}"
        );
        assert!(
            kernel.iter().all(|address| count(address) == 1),
            "{path:x?}"
        );
    }
}

#[test]
fn each_wave_hits_each_breakpoint_as_often_as_it_passes() {
    on(families(), |rig| {
        pass_every_instruction(&mut rig.loaded(), 3)
    });
}

#[test]
fn a_queue_with_no_debugger_memory_steps_over_breakpoints_in_place() {
    on(small_gpu(), |rig| {
        let mut rig = rig.loaded();
        rig.start("exchange 1 64");
        rig.finish();
        // An old runtime leaves these two words of the save area's header zero.
        for queue in rig.gpu.queues() {
            rig.gpu
                .memory()
                .write(queue.entry().ctx_save_restore_address + 16, &[0; 8])
                .unwrap();
        }
        pass_every_instruction(&mut rig, 2);
    });
}

#[test]
fn a_wave_steps_alone_to_its_end_and_only_a_barrier_moves_its_workgroup() {
    on(families(), |rig| {
        let mut rig = rig.loaded();
        let waves = rig.run_to("exchange", "exchange 2 128", 2 * rig.waves_of(128));
        let (stepper, siblings) = (waves[0], &waves[1..rig.waves_of(128)]);
        let flows: BTreeMap<u64, _> = [rig.listing("exchange"), rig.listing("twice")]
            .concat()
            .into_iter()
            .collect();
        let pc = |rig: &Rig, wave| rig.gpu.wave(wave).unwrap().pc();
        let (entry, mut crossed) = (pc(&rig, stepper), false);
        loop {
            let (before, decoded) = (pc(&rig, stepper), flows[&pc(&rig, stepper)]);
            let mut event = rig.step(stepper);
            if decoded.flow == Flow::Barrier {
                let Event::BarrierCrossed { moved, .. } = event else {
                    panic!("{event:?}")
                };
                assert_eq!(BTreeSet::from_iter(&moved), BTreeSet::from_iter(siblings));
                (event, crossed) = (rig.event(), true);
            }
            if decoded.flow == Flow::End {
                assert_eq!(event, Event::WaveEnded(stepper));
                break;
            }
            assert_eq!(event, Event::WaveStopped(stepper));
            assert_eq!(
                rig.gpu.wave(stepper).unwrap().stop().unwrap().reason,
                StopReason::Step
            );
            if !decoded.is_call() && !decoded.is_jump() {
                assert_eq!(pc(&rig, stepper), before + decoded.length as u64);
            }
            for &other in waves[1..]
                .iter()
                .filter(|other| !crossed || !siblings.contains(other))
            {
                assert_eq!(pc(&rig, other), entry);
                rig.gpu.read_register(other, Register::Vector(0)).unwrap();
            }
        }
        assert!(crossed && rig.gpu.wave(stepper).is_err());
        rig.continue_to_finish();
    });
}

#[test]
fn registers_and_each_address_space_read_and_write() {
    on(families(), |rig| {
        let mut rig = rig.loaded();
        let waves = rig.run_to("twice", "exchange 2 100", 2 * rig.waves_of(100));
        let id = *waves.last().unwrap();
        let (wave, lane) = (rig.gpu.wave(id).unwrap(), Lane(3));
        let [x, 0, 0] = wave.work_item(lane).unwrap() else {
            panic!()
        };
        assert_eq!(
            (wave.workgroup(), x),
            (Some([1, 0, 0]), 100 / wave.lanes() * wave.lanes() + 3)
        );
        assert_eq!(
            (wave.lane_mask(), wave.lane_mask().count_ones()),
            (wave.exec(), 100 % wave.lanes())
        );
        let dispatch = wave.dispatch().unwrap();
        assert_eq!(
            (dispatch.entry, dispatch.grid, dispatch.lds_size),
            (rig.address("exchange"), [200, 1, 1], 1024)
        );
        let mut v0 = rig.gpu.read_register(id, Register::Vector(0)).unwrap();
        assert_eq!(v0[12..16], (100 + x).to_le_bytes());

        let mut private = vec![0; rig.gpu.private_size(id).unwrap() as usize];
        rig.gpu
            .read(id, lane, AddressSpace::PrivateLane, 0, &mut private)
            .unwrap();
        let own = private
            .windows(4)
            .position(|word| word == (0x1000 + 100 + x).to_le_bytes())
            .unwrap() as u64;
        for (space, address) in [
            (AddressSpace::PrivateLane, own + 1),
            (AddressSpace::Local, 801),
        ] {
            let (generic, mut bytes) = (
                rig.gpu.to_generic(id, lane, space, address).unwrap(),
                [0; 3],
            );
            rig.gpu
                .write(id, lane, AddressSpace::Generic, generic, &[1, 2, 3])
                .unwrap();
            rig.gpu.read(id, lane, space, address, &mut bytes).unwrap();
            assert_eq!(bytes, [1, 2, 3]);
            let beyond = rig
                .gpu
                .read(id, lane, space, 1 << 20, &mut bytes)
                .unwrap_err();
            assert!(matches!(beyond, Error::Unreadable { .. }), "{beyond}");
        }
        assert!(
            rig.gpu
                .read_register(id, Register::Vector(200))
                .unwrap_err()
                .is_unavailable()
        );

        v0[12..16].copy_from_slice(&9999u32.to_le_bytes());
        rig.gpu
            .write_register(id, Register::Vector(0), &v0)
            .unwrap();
        rig.gpu.resume(&[], Others::Continue).unwrap();
        assert_eq!(rig.until("the round has ended", |rig| rig.verdict()), 1);
    });
}

#[test]
fn no_new_wave_runs_while_the_others_are_held() {
    on(small_gpu(), |rig| {
        let mut rig = rig.loaded();
        let first = rig.run_to("exchange", "exchange 300 32", 1)[0];
        rig.events.clear();
        rig.gpu.poll();
        let old: Vec<WaveId> = rig.gpu.waves().map(|wave| wave.id()).collect();
        rig.gpu
            .resume(&[(first, Action::Continue)], Others::Hold)
            .unwrap();
        let new = rig.until("a new wave has the slot", |rig| {
            rig.gpu.resume(&[], Others::Unchanged).unwrap();
            std::thread::yield_now();
            rig.gpu.freeze().unwrap();
            let new = rig
                .gpu
                .waves()
                .find(|wave| !old.contains(&wave.id()))
                .map(|wave| wave.pc());
            let ended = rig.gpu.wave(first).is_err();
            rig.gpu.resume(&[], Others::Unchanged).unwrap();
            new.filter(|_| ended)
        });
        assert_eq!(new, rig.address("exchange"));
        rig.continue_to_finish();
    });
}

#[test]
fn attaching_late_finds_running_waves_and_detaching_leaves_them_unharmed() {
    on(families(), |rig| {
        let mut rig = rig.loaded();
        let (spin, flag) = (rig.extent("spin"), rig.out());
        rig.gpu.detach();
        rig.start("spin 2 64");
        let mut waves = 0;
        for _ in 0..3 {
            waves = rig.until("the waves run", |rig| {
                rig.gpu.detach();
                rig.gpu = Gpu::attach(rig.pid).unwrap();
                rig.gpu.refresh_code_objects().unwrap();
                rig.gpu.freeze().unwrap();
                Some(rig.gpu.waves().count()).filter(|&count| count == 2 * rig.waves_of(64))
            });
            let pc = rig.gpu.waves().next().unwrap().pc();
            assert!((spin.0..spin.0 + spin.1).contains(&pc));
            rig.gpu.insert_breakpoints(&[pc]).unwrap();
            rig.gpu.resume(&[], Others::Continue).unwrap();
            assert_eq!(rig.stop().1.reason, StopReason::Breakpoint);
            rig.events.clear();
        }
        assert_eq!(rig.gpu.waves().count(), waves);
        rig.gpu.write_global(flag, &[1]).unwrap();
        rig.gpu.detach();
        rig.finish();
        rig.start("exchange 4 128");
        rig.finish();
    });
}

#[test]
fn a_result_that_differs_from_the_interpreters_is_named() {
    on(small_gpu(), |rig| {
        let mut rig = rig.loaded();
        let wave = rig.run_to("exchange", "exchange 1 64", rig.waves_of(64))[0];
        for spoils in [false, true] {
            let prediction = Prediction::of(&rig.gpu, rig.gpu.wave(wave).unwrap()).unwrap();
            let mnemonic = prediction.mnemonic;
            assert_eq!(rig.step(wave), Event::WaveStopped(wave));
            if spoils {
                let written = rig
                    .gpu
                    .write_register(wave, Register::Scalar(6), &[0x5a; 4]);
                written.unwrap();
            }
            let found = prediction.difference(&rig.gpu, rig.gpu.wave(wave).unwrap());
            let start = format!("{mnemonic} gives 0x5a5a5a5a in s6");
            assert_eq!(
                found.unwrap().map(|it| it.starts_with(&start)),
                spoils.then_some(true)
            );
        }
    });
}
