//! Offload bundles: the code objects that a host executable or library carries.

use std::io::Read;

use bytes::{Buf, Bytes};
use object::{Object, ObjectSection};
use wavestub_arch::Target;

use super::ObjectError;
use super::error::Limit;

const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED_MAGIC: &[u8] = b"CCOB";
/// Starts each image that the new offloading driver embeds, as OpenMP programs have them.
const IMAGE_MAGIC: &[u8] = b"\x10\xff\x10\xad";

const DECOMPRESSED: Limit = Limit {
    what: "the decompressed size of an offload bundle",
    most: 1 << 31,
};
const ENTRIES: Limit = Limit {
    what: "the number of entries in an offload bundle",
    most: 4096,
};

/// The bits of `e_flags` that are set where code needs XNACK, or SRAM ECC, to be on or to be off.
const NEEDS_A_SETTING: u32 = 0x200 | 0x800;

/// The code objects of one bundle among which the runtime chooses for one chip; at least one.
/// Its choice depends on the GPU's SRAM ECC, and on an XNACK mode that it sets when it starts.
pub type Variants = Vec<Bytes>;

/// The code objects in a host ELF that one of `chips` can run, in file order.
///
/// Work is done as the iterator advances, and of a plain bundle only the header is touched, so
/// `file` may be a large mapping. A bad bundle gives one error, and ends its section.
pub fn embedded_code_objects<'a>(
    file: &Bytes,
    chips: &'a [&'static Target],
) -> impl Iterator<Item = Result<Variants, ObjectError>> + use<'a> {
    let section = |name| {
        let elf = object::File::parse(&file[..]).ok()?;
        Some(file.slice_ref(elf.section_by_name(name)?.data().ok()?))
    };
    let sections = [".hip_fatbin", ".llvm.offloading"].map(section);
    (sections.into_iter().flatten()).flat_map(move |section| code_objects(section, chips))
}

/// The same for the bundles that lie one after another in `section`.
pub fn code_objects(
    mut section: Bytes,
    chips: &[&'static Target],
) -> impl Iterator<Item = Result<Variants, ObjectError>> {
    let bundles = std::iter::from_fn(move || {
        // Each translation unit has a bundle, and zeros pad it to a page.
        section.advance(section.iter().position(|&byte| byte != 0)?);
        Some(next_bundle(&mut section).inspect_err(|_| section.clear()))
    });
    bundles.flat_map(move |entries| match entries {
        Ok(entries) => (chips.iter().enumerate())
            .filter(|&(index, chip)| !chips[..index].iter().any(|seen| seen.name == chip.name))
            .map(|(_, chip)| variants(chip, &entries))
            .filter(|variants| !variants.is_empty())
            .map(Ok)
            .collect(),
        Err(error) => vec![Err(error)],
    })
}

/// The entries built for this very chip; and for its generic target, unless one of the former
/// runs under any setting.
fn variants(chip: &Target, entries: &[Bytes]) -> Variants {
    let runnable = entries.iter().filter_map(|entry| {
        let flags = elf_flags(entry)?;
        let target = Target::from_elf_flags(flags).filter(|target| chip.runs(target))?;
        Some((entry, target.name == chip.name, flags))
    });
    let always_runs = |(_, is_own, flags)| is_own && flags & NEEDS_A_SETTING == 0;
    let needs_generic = !runnable.clone().any(always_runs);
    let wanted = runnable.filter(|(_, is_own, _)| *is_own || needs_generic);
    wanted.map(|(entry, ..)| entry.clone()).collect()
}

fn elf_flags(entry: &[u8]) -> Option<u32> {
    use object::read::elf::FileHeader;
    let header = object::elf::FileHeader64::<object::LittleEndian>::parse(entry).ok()?;
    let endian = header.endian().ok()?;
    (header.e_machine(endian) == object::elf::EM_AMDGPU).then(|| header.e_flags(endian).0)
}

/// Takes one bundle off the front of `section`, and gives its entries.
fn next_bundle(section: &mut Bytes) -> Result<Vec<Bytes>, ObjectError> {
    if section.starts_with(COMPRESSED_MAGIC) {
        plain(&mut decompress(section)?)
    } else if section.starts_with(IMAGE_MAGIC) {
        Ok(vec![image(section)?])
    } else {
        plain(section)
    }
}

fn cut_short(part: &'static str) -> impl Fn(bytes::TryGetError) -> ObjectError {
    move |_| ObjectError::TruncatedBundle(part)
}

fn part(whole: &Bytes, offset: u64, size: u64, what: &'static str) -> Result<Bytes, ObjectError> {
    match offset.checked_add(size) {
        Some(end) if end <= whole.len() as u64 => Ok(whole.slice(offset as usize..end as usize)),
        _ => Err(ObjectError::TruncatedBundle(what)),
    }
}

fn plain(section: &mut Bytes) -> Result<Vec<Bytes>, ObjectError> {
    let mut header = section
        .strip_prefix(MAGIC)
        .ok_or(ObjectError::BundleMagic)?;
    let number = |header: &mut &[u8]| header.try_get_u64_le().map_err(cut_short("header"));
    let count = number(&mut header)?;
    ENTRIES.check(count as usize)?;
    let (mut entries, mut end) = (Vec::new(), 0);
    for _ in 0..count {
        let (offset, size, id_size) = (
            number(&mut header)?,
            number(&mut header)?,
            number(&mut header)?,
        );
        header = (header.get(id_size as usize..)).ok_or(ObjectError::TruncatedBundle("header"))?;
        entries.push(part(section, offset, size, "code")?);
        end = end.max((offset + size) as usize);
    }
    section.advance(end.max(section.len() - header.len()));
    Ok(entries)
}

/// LLVM's `OffloadBinary`: a header, an entry and one image.
fn image(section: &mut Bytes) -> Result<Bytes, ObjectError> {
    const HEADER: u64 = 32;
    const ENTRY: u64 = 40;
    let mut header = part(section, 0, HEADER, "header")?.slice(8..);
    let (size, entry) = (header.get_u64_le(), header.get_u64_le());
    let binary = part(section, 0, size.max(HEADER), "code")?;
    let mut entry = part(&binary, entry, ENTRY, "header")?.slice(24..);
    section.advance(binary.len());
    part(&binary, entry.get_u64_le(), entry.get_u64_le(), "code")
}

fn decompress(section: &mut Bytes) -> Result<Bytes, ObjectError> {
    let mut rest = &section[COMPRESSED_MAGIC.len()..];
    let version = rest.try_get_u16_le().map_err(cut_short("header"))?;
    let method = rest.try_get_u16_le().map_err(cut_short("header"))?;
    let mut number = |size| rest.try_get_uint_le(size).map_err(cut_short("header"));
    let (total, size) = match version {
        1 => (None, number(4)?),
        2 => (Some(number(4)?), number(4)?),
        3 => (Some(number(8)?), number(8)?),
        value => {
            return Err(ObjectError::BundleFormat {
                what: "version",
                value,
            });
        }
    };
    let _hash = number(8)?;
    DECOMPRESSED.check(size as usize)?;

    let failed = |error: &dyn std::fmt::Display| ObjectError::Decompression(error.to_string());
    let mut bundle = Vec::new();
    // One byte more than promised shows a wrong size, and lets the decoder reach its stream's end.
    let mut drain = |decoder: &mut dyn Read| decoder.take(size + 1).read_to_end(&mut bundle);
    match method {
        0 => drain(&mut flate2::bufread::ZlibDecoder::new(&mut rest)),
        1 => drain(
            &mut ruzstd::decoding::StreamingDecoder::new_with_max_window_size(
                &mut rest,
                DECOMPRESSED.most as u64,
            )
            .map_err(|error| failed(&error))?,
        ),
        value => {
            return Err(ObjectError::BundleFormat {
                what: "method",
                value,
            });
        }
    }
    .map_err(|error| failed(&error))?;
    if bundle.len() as u64 != size {
        return Err(failed(&format_args!("its header promises {size} bytes")));
    }
    let used = (section.len() - rest.len()).max(total.unwrap_or(0) as usize);
    section.advance(used.min(section.len()));
    Ok(bundle.into())
}

#[cfg(test)]
mod tests {
    use wavestub_harness::Sample;

    use super::*;
    use crate::symbols::CodeObject;
    use crate::symbols::testing::{damaged, seeds};

    /// A bundle as clang writes it, with each of these flags.
    fn bundles() -> [Bytes; 2] {
        ["--no-offload-compress", "--offload-compress"].map(|flag| {
            let sample = Sample::new("saxpy.hip").targets(["gfx90a", "gfx1100"]);
            std::fs::read(sample.flags(["--genco", "-O1", "-g0", flag]).build())
                .unwrap()
                .into()
        })
    }

    /// `plain` as an older clang would have compressed it with zlib.
    fn with_zlib(plain: &[u8], version: u16) -> Bytes {
        let mut data = Vec::new();
        let mut encoder = flate2::read::ZlibEncoder::new(plain, Default::default());
        encoder.read_to_end(&mut data).unwrap();
        let total = (24 + data.len() as u32).to_le_bytes();
        let total = if version == 1 { &[][..] } else { &total };
        let size = (plain.len() as u32).to_le_bytes();
        [
            COMPRESSED_MAGIC,
            &version.to_le_bytes(),
            &[0, 0],
            total,
            &size,
            &[0; 8],
            &data,
        ]
        .concat()
        .into()
    }

    fn targets(section: Bytes, chip: &str) -> Result<Vec<&'static str>, ObjectError> {
        let chips = [Target::from_name(chip).unwrap(); 2];
        let target = |bytes| Ok(CodeObject::parse("", bytes)?.target().unwrap().name);
        let all: Vec<_> = code_objects(section, &chips).collect::<Result<_, _>>()?;
        all.into_iter().flatten().map(target).collect()
    }

    #[test]
    fn every_kind_of_bundle_gives_the_chips_own_code_once() {
        let [plain, zstd] = bundles();
        assert!(zstd.starts_with(COMPRESSED_MAGIC));
        let all = [with_zlib(&plain, 1), with_zlib(&plain, 2), zstd, plain].join(&[0; 100][..]);
        assert_eq!(
            targets(all.clone().into(), "gfx1100").unwrap(),
            ["gfx1100"; 4]
        );
        assert_eq!(targets(all.into(), "gfx942").unwrap(), [""; 0]);
    }

    #[test]
    fn a_generic_entry_counts_only_where_the_chips_own_may_not_run() {
        for (own, expected) in [
            ("gfx906", &["gfx906"][..]),
            ("gfx906:sramecc+", &["gfx9-generic", "gfx906"]),
        ] {
            let sample = Sample::new("saxpy.hip").targets([own, "gfx9-generic"]);
            let bundle = std::fs::read(sample.flags(["--genco", "-O1", "-g0"]).build()).unwrap();
            let mut found = targets(bundle.into(), "gfx906").unwrap();
            found.sort_unstable();
            assert_eq!(found, expected);
        }
    }

    #[test]
    fn a_bundle_that_is_cut_short_or_oversized_is_refused() {
        let [plain, zstd] = bundles();
        for bundle in [&plain, &zstd] {
            for length in [1, 10, 30, 100, bundle.len() / 2] {
                assert!(
                    targets(bundle.slice(..length), "gfx90a").is_err(),
                    "{length}"
                );
            }
        }
        let mut boastful = with_zlib(&plain, 2).to_vec();
        boastful[12..16].fill(0xff);
        let error = targets(boastful.into(), "gfx90a").unwrap_err().to_string();
        assert!(error.contains("exceeds the limit of 2147483648"), "{error}");
    }

    #[test]
    fn a_damaged_bundle_gives_code_or_one_error() {
        let [plain, zstd] = bundles();
        let chips = [Target::from_name("gfx90a").unwrap()];
        let mut refused = 0;
        for bundle in [with_zlib(&plain, 2), zstd, plain] {
            for seed in seeds(500) {
                let within = if seed % 2 == 0 {
                    0..200
                } else {
                    0..bundle.len()
                };
                let errors = code_objects(damaged(&bundle, within, seed), &chips)
                    .filter(Result::is_err)
                    .count();
                assert!(errors <= 1, "seed {seed}");
                refused += errors;
            }
        }
        assert!(refused > 100, "only {refused} were refused");
    }
}
