//! The process that the self-test debugs: it launches the kernel on every GPU.

use std::io::{self, Read, Write};

use flate2::read::GzDecoder;
use wavestub_arch::Target;

use super::hsa::Runtime;
use super::{CHANGED, ITEMS, LANE, Outcome, RESULTS};

/// A code object for each chip, in the order of the table of targets, each after its length.
const KERNELS: &[u8] = include_bytes!("kernels.gz");
/// Its last line, if all came out as the debugger meant.
pub(super) const RIGHT: &str = "right";

/// Waits for a line, by when a debugger has attached. Prints the count of launches, and a verdict.
pub fn run() -> Outcome<()> {
    io::stdin().read_line(&mut String::new())?;
    let runtime = Runtime::start()?;
    let mut gpus = Vec::new();
    for gpu in runtime.gpus()? {
        let name = runtime.target_name(gpu)?;
        match code_for(&name)? {
            Some(code) => gpus.push((gpu, code)),
            None => log::warn!("a {name} is left out: it cannot be debugged"),
        }
    }
    writeln!(io::stdout(), "{}", gpus.len())?;
    let launch =
        |(gpu, code): &(_, Vec<u8>)| runtime.launch(*gpu, code, c"selftest.kd", ITEMS as u16);
    let launches: Vec<_> = gpus.iter().map(launch).collect::<Result<_, _>>()?;
    let expected = |item| {
        if item == usize::from(LANE) {
            CHANGED
        } else {
            400 + item as u32
        }
    };
    let mut verdict = RIGHT.to_owned();
    for launch in launches {
        let results = &runtime.finish(&launch)[RESULTS as usize..][..ITEMS];
        if !results.iter().copied().eq((0..ITEMS).map(expected)) {
            verdict = format!("a kernel gave {results:?}");
        }
    }
    Ok(writeln!(io::stdout(), "{verdict}")?)
}

fn code_for(name: &str) -> io::Result<Option<Vec<u8>>> {
    let mut kernels = GzDecoder::new(KERNELS);
    for chip in Target::chips() {
        let mut length = [0; 4];
        kernels.read_exact(&mut length)?;
        let mut code = vec![0; u32::from_le_bytes(length) as usize];
        kernels.read_exact(&mut code)?;
        if chip.name == name {
            return Ok(Some(code));
        }
    }
    Ok(None)
}
