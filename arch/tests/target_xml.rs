//! The files of `target-xml/` are fresh and valid.

use std::process::Command;
use std::{env, fs};

use wavestub_arch::{Target, xml};
use wavestub_harness::{root, run};

#[test]
fn each_chip_has_a_fresh_description() {
    let folder = root().join("target-xml");
    for chip in Target::chips() {
        let path = folder.join(format!("{chip}.xml"));
        if env::var_os("UPDATE_TARGET_XML").is_some() {
            fs::write(&path, xml::document(chip)).unwrap();
        }
        let fresh = fs::read_to_string(&path).is_ok_and(|text| text == xml::document(chip));
        assert!(
            fresh,
            "{path:?} is stale: run this test with UPDATE_TARGET_XML=1"
        );
    }
    assert_eq!(
        fs::read_dir(folder).unwrap().count(),
        Target::chips().count()
    );
}

/// gdb carries its DTD as a string. The part that only admits `xi:include` is left out.
fn gdb_dtd() -> String {
    let paths = env::var_os("PATH").unwrap();
    let gdb = env::split_paths(&paths).find_map(|folder| fs::read(folder.join("gdb")).ok());
    let text = String::from_utf8_lossy(&gdb.expect("gdb is installed")).into_owned();
    let dtd = &text[text
        .find("<!ELEMENT target\t")
        .expect("gdb has XML support")..];
    dtd[..dtd.find("<!ENTITY % xinclude").unwrap()].to_owned()
}

#[test]
fn descriptions_are_valid_by_gdbs_dtd() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("gdb-target.dtd"), gdb_dtd()).unwrap();
    let is_valid = |text: String| {
        let path = folder.path().join("target.xml");
        fs::write(&path, text).unwrap();
        run(Command::new("xmllint")
            .args(["--noout", "--nonet", "--valid"])
            .arg(path))
        .status
            == 0
    };
    for chip in Target::chips() {
        assert!(is_valid(xml::document(chip)), "{chip}");
    }
    let first = Target::chips().next().unwrap();
    assert!(!is_valid(xml::document(first).replace("bitsize", "size")));
}

#[test]
fn a_mixed_node_has_every_register_and_only_the_fields_that_agree() {
    let [mi300, radeon] = ["gfx942", "gfx1100"].map(|name| Target::from_name(name).unwrap());
    let joined = xml::features(&[mi300, radeon], 100);
    for present in [
        r#""a0" bitsize="2048" regnum="491""#,
        r#""s105""#,
        r#""HALT""#,
    ] {
        assert!(joined.contains(present), "{present}");
    }
    assert!(xml::features(&[mi300], 0).contains("TRAP_AFTER_INST"));
    assert!(!joined.contains("TRAP_AFTER_INST"));
}

#[test]
fn no_two_fields_of_a_register_overlap() {
    for (chip, register) in Target::chips()
        .flat_map(|chip| wavestub_arch::Register::all().map(move |register| (chip, register)))
    {
        let fields = chip.family.fields(register);
        assert!(
            fields.windows(2).all(|pair| pair[0].1.high < pair[1].1.low),
            "{chip} {register}"
        );
    }
}
