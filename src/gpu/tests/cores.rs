//! Writing and opening core files.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use wavestub_arch::{AddressSpace, Register};

use super::faults::assert_stray;
use super::{families, on, small_gpu_that_survives_faults};
use crate::gpu::{CoreFile, Error, Event, Gpu, Lane, Others, Wave, write_core};

fn save(gpu: &mut Gpu, path: &Path) -> Result<(), Error> {
    let notes = gpu.core_notes()?;
    write_core(path, gpu.memory().live()?, &notes, Some(gpu), None)
}

fn open(path: &Path) -> Result<Gpu, Error> {
    Gpu::from_cores(vec![Arc::new(CoreFile::open(path)?)])
}

fn describe(gpu: &Gpu) -> Vec<String> {
    let describe = |wave: &Wave| {
        let [mut private, mut local, mut code] = [[0; 16]; 3];
        gpu.read(
            wave.id(),
            Lane(1),
            AddressSpace::PrivateLane,
            0,
            &mut private,
        )
        .unwrap();
        gpu.read(wave.id(), Lane(1), AddressSpace::Local, 0, &mut local)
            .unwrap();
        gpu.read_global(wave.pc(), &mut code).unwrap();
        let registers = [Register::Vector(0), Register::Scalar(30), Register::Exec]
            .map(|register| gpu.read_register(wave.id(), register).unwrap());
        let image = gpu
            .code_bytes(gpu.code_object_at(wave.pc()).unwrap())
            .unwrap();
        format!(
            "{:x?}",
            (
                wave.id(),
                wave.pc(),
                wave.stop(),
                wave.dispatch(),
                wave.workgroup(),
                private,
                local,
                code,
                registers,
                image
            )
        )
    };
    gpu.waves().map(describe).collect()
}

#[test]
fn a_core_shows_what_the_live_process_did_and_the_job_goes_on() {
    on(families(), |rig| {
        let mut rig = rig.loaded();
        let waves = rig.run_to("twice", "exchange 2 128", 2 * rig.waves_of(128));
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("core");
        rig.gpu.insert_breakpoints(&[rig.address("twice")]).unwrap();
        save(&mut rig.gpu, &path).unwrap();
        let mut dumped = open(&path).unwrap();
        assert_eq!(dumped.poll().len(), waves.len());
        assert!(describe(&dumped) == describe(&rig.gpu));
        assert!(matches!(
            dumped.resume(&[], Others::Continue),
            Err(Error::NotLive)
        ));
        let file = fs::metadata(&path).unwrap();
        assert!(file.mode() & 0o077 == 0 && 512 * file.blocks() < file.len() / 2);

        assert!(save(&mut rig.gpu, folder.path()).is_err());
        assert!(save(&mut rig.gpu, &path.join("below")).is_err());
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
        rig.gpu.remove_breakpoints(&[rig.address("twice")]).unwrap();
        rig.continue_to_finish();
    });
}

#[test]
fn a_core_keeps_a_faults_address_and_lane() {
    on(small_gpu_that_survives_faults(), |rig| {
        let mut rig = rig.loaded();
        rig.gpu
            .add_autostep(rig.address("stray"), 0..u64::MAX)
            .unwrap();
        rig.start("stray 1 32");
        let (wave, stop) = rig.stop();
        let folder = tempfile::tempdir().unwrap();
        save(&mut rig.gpu, &folder.path().join("core")).unwrap();
        let mut dumped = open(&folder.path().join("core")).unwrap();
        assert_eq!(dumped.poll(), [Event::WaveStopped(wave)]);
        assert_eq!(dumped.wave(wave).unwrap().stop(), Some(&stop));
        assert_stray(&stop);
        rig.continue_to_finish();
    });
}
