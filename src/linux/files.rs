//! Reading and writing whole files whose names come from a user or a debuggee.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// The contents of a regular file of at most `most` bytes.
pub fn read_file(path: &Path, most: u64) -> io::Result<Vec<u8>> {
    // Opening a pipe or a device might never return, and files of /proc claim to be empty.
    match fs::metadata(path)? {
        it if !it.is_file() || it.len() == 0 => {
            Err(io::Error::other("it is empty, or no regular file"))
        }
        it if it.len() > most => Err(io::Error::other(format!("it has more than {most} bytes"))),
        _ => fs::read(path),
    }
}

/// Makes a file that is private to the user. What had its name stays, unless `write` succeeds.
pub fn replace_file<E: From<io::Error>>(
    path: &Path,
    write: impl FnOnce(&File) -> Result<(), E>,
) -> Result<(), E> {
    if fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
        return Err(io::Error::other("it exists and is not a regular file").into());
    }
    let mut partial = path.as_os_str().to_owned();
    partial.push(format!(".part{}", std::process::id()));
    let file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&partial)?;
    let written = write(&file).and_then(|()| Ok(fs::rename(&partial, path)?));
    // The first error is the one to tell.
    written.inspect_err(|_| drop(fs::remove_file(&partial)))
}
