//! Kept cores with the notes of tracking, a recording, a core's scope and a finding.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::tempdir;
use wavestub_harness::{Client, Sample, assert_contains, binary, long, root, run, toolchain};

use crate::elf::Core;
use crate::{node, open, report, unpack_from};

fn archive() -> PathBuf {
    let words = "run --record --core core --core-scope fault ./past scatter";
    kept("fault-scope-1", Sample::new("past.hip"), words)
}

fn archive_of_finding() -> PathBuf {
    let words = "check --core core --core-scope fault ./wrong half-filled";
    kept("finding-1", Sample::new("check/wrong.hip"), words)
}

/// `WAVESTUB_BLESS=1` writes the core if there is none. It is never rewritten.
fn kept(name: &str, sample: Sample, words: &str) -> PathBuf {
    let archive = root().join(format!("tests/cores/{name}.tar.gz"));
    if !archive.exists() && std::env::var_os("WAVESTUB_BLESS").is_some() {
        write_archive(&archive, &sample.targets(["gfx90a"]).build(), words);
    }
    archive
}

/// Writes the core, with nothing in it of the machine's environment or folders.
fn write_archive(archive: &Path, program: &Path, words: &str) {
    let folder = tempdir().unwrap();
    fs::copy(program, folder.path().join(program.file_name().unwrap())).unwrap();
    let on_node = node().command(binary("wavestub"));
    let mut command = Command::new(on_node.get_program());
    command.env_clear().current_dir(&folder);
    command.envs((on_node.get_envs()).filter_map(|(name, value)| Some((name, value?))));
    command.args(on_node.get_args());
    command.args(words.split(' '));
    assert_contains(&run(&command).stderr, "saved a core file");

    let path = folder.path().join("core");
    let mut core = fs::read(&path).unwrap();
    let rustup = std::env::home_dir().unwrap().join(".rustup");
    for private in [toolchain(), root(), &rustup] {
        let private = private.as_os_str().as_encoded_bytes();
        for at in memchr::memmem::find_iter(&core, private).collect::<Vec<_>>() {
            core[at + 1..at + private.len()].fill(b'x');
        }
    }
    fs::write(path, core).unwrap();
    let mut tar = Command::new("tar");
    tar.args(["--numeric-owner", "-czf"]).arg(archive);
    run(tar.arg("core").current_dir(&folder)).success();
}

#[test]
fn a_kept_core_of_a_finding_opens_at_it_and_leads_back() {
    let (_folder, core) = unpack_from(&archive_of_finding());
    assert_contains(&report(&[&core]).success(), "uninitialised: 4-byte read");
    let [_, mut session] = [Client::Lldb, Client::Gdb].map(|client| {
        let mut session = open(client, &[&core], None);
        assert_eq!((session.frame().line, session.work_item()), (90, (0, 0)));
        session
    });
    session.command("break wrong.hip:88");
    session.command("reverse-continue");
    assert_eq!((session.frame().line, session.integer("count")), (88, 127));
}

#[test]
fn a_kept_core_of_a_fault_has_its_launch_and_its_past() {
    let (_folder, core) = unpack_from(&archive());
    let text = report(&[&core]).success();
    for part in [
        "work-item (42,0,0)",
        "an allocation of 2,052 bytes",
        "launched by thread",
    ] {
        assert_contains(&text, part);
    }
    let mut session = open(Client::Gdb, &[&core], None);
    // The kernel has overwritten this input, so only the recording has it.
    session.command("break past.hip:86");
    session.command("reverse-continue");
    assert_eq!(session.frame().line, 86);
    assert_eq!(session.integer("(int) values[i]"), 0);
}

#[test]
fn memory_that_a_small_core_leaves_out_is_not_taken_for_a_fault() {
    let (_folder, path) = unpack_from(&archive());
    let input = open(Client::Gdb, &[&path], None).integer("places") as u64;
    let mut core = fs::read(&path).unwrap();
    // These take away the recording, the list of pages, and the segment that holds an input.
    for part in [&b"CERW"[..], b"pages\"", &input.to_le_bytes()] {
        let at = memchr::memmem::find(&core, part).unwrap();
        core[at + 3] ^= 0x20;
    }
    fs::write(&path, core).unwrap();
    let said = open(Client::Gdb, &[&path], None).command("reverse-next");
    assert_contains(&said, &format!("does not hold the memory at {input:#x}"));
}

/// A note with one value changed: in JSON mostly a number, which keeps it well formed.
fn mutated(note: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let extremes = [
        0,
        1,
        255,
        u32::MAX.into(),
        1 << 63,
        u64::MAX,
        random.u64(..1 << 20),
    ];
    let extreme = random.choice(extremes).unwrap();
    let Ok(mut root) = serde_json::from_slice::<Value>(note) else {
        let (mut bytes, at) = (note.to_vec(), random.usize(..note.len().min(128) / 8) * 8);
        bytes[at..at + 8].copy_from_slice(&extreme.to_le_bytes());
        return bytes;
    };
    let mut value = &mut root;
    while value.as_array().is_some_and(|it| !it.is_empty())
        || value.as_object().is_some_and(|it| !it.is_empty())
    {
        value = match value {
            Value::Array(all) => random.choice(all.iter_mut()),
            other => random.choice(other.as_object_mut().unwrap().values_mut()),
        }
        .unwrap();
    }
    *value = if value.is_string() {
        json!("\u{1b}[2J<&")
    } else {
        json!(extreme)
    };
    root.to_string().into()
}

#[test]
fn any_value_in_the_notes_of_the_past_is_survived() {
    let mut random = fastrand::Rng::with_seed(9);
    for (archive, kinds) in [
        (archive(), &[b"WTRK", b"WREC", b"WPRT", b"WSTP"][..]),
        (archive_of_finding(), &[b"WFND"]),
    ] {
        let (_folder, path) = unpack_from(&archive);
        let (core, whole) = (Core::open(&path), report(&[&path]).success());
        for kind in kinds.iter().map(|it| u32::from_be_bytes(**it)) {
            let sound = core.note_bytes(kind);
            for round in 0..if long() { 100 } else { 5 } {
                core.replace_note(kind, &mutated(&sound, &mut random));
                let opened = report(&[&path]);
                let is_explained = opened.status == 1 && opened.stderr.starts_with("wavestub: ");
                assert!(
                    (opened.status == 0 || is_explained) && !opened.stdout.contains('\u{1b}'),
                    "{kind:x}, round {round}: {opened:?}"
                );
            }
            core.replace_note(kind, &sound);
        }
        assert_eq!(report(&[&path]).success(), whole);
    }
}
