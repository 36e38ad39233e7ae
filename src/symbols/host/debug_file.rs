//! Finds the separate file that has a program's or a library's symbols, where gdb would.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use object::Object;

use crate::host::{HostState, map_file};

const GLOBAL_FOLDER: &str = "/usr/lib/debug";

/// By the build id, or else by the debug link. A file of another build is passed over.
pub fn find(host: &dyn HostState, path: &Path, bytes: &[u8]) -> Option<Bytes> {
    let file = object::File::parse(bytes).ok()?;
    file.section_by_name(".debug_info")
        .is_none()
        .then_some(())?;
    let (id, link) = (
        file.build_id().ok().flatten(),
        file.gnu_debuglink().ok().flatten(),
    );
    let by_id = id.and_then(<[u8]>::split_first).map(|(first, rest)| {
        PathBuf::from(format!(
            "{GLOBAL_FOLDER}/.build-id/{first:02x}/{}.debug",
            hex::encode(rest)
        ))
    });
    let by_link = link.zip(path.parent()).map(|((name, _), folder)| {
        let global = Path::new(GLOBAL_FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
        [folder.to_owned(), folder.join(".debug"), global]
            .map(|it| it.join(OsStr::from_bytes(name)))
    });
    let is_its_own = |other: &Bytes| match (id, link) {
        (Some(_), _) => object::File::parse(&other[..]).is_ok_and(|it| it.build_id() == Ok(id)),
        (None, link) => {
            let mut sum = flate2::Crc::new();
            sum.update(other);
            link.is_some_and(|(_, wanted)| wanted == sum.sum())
        }
    };
    let candidates = by_id.into_iter().chain(by_link.into_iter().flatten());
    (candidates.filter(|it| it != path))
        .filter_map(|it| map_file(&host.locate(&it).ok()?).ok())
        .find(is_its_own)
}
