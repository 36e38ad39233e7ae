//! The process that the self-test debugs.

use std::io::{self, Read, Write};

use flate2::read::GzDecoder;
use wavestub_arch::Target;

use super::hsa::Runtime;
use super::trials::{MEETING, Trial, VISITED};
use super::{CHANGED, ITEMS, LANE, Outcome, RESULTS};

/// A code object for each chip, in the order of the table of targets, each after its length.
const KERNELS: &[u8] = include_bytes!("kernels.gz");
/// Its last line, if all came out as the debugger meant.
pub(super) const RIGHT: &str = "right";

/// With no arguments, the first checks' kernel is launched on every GPU.
#[derive(clap::Args)]
pub struct Subject {
    #[arg(requires = "gpu")]
    trial: Option<Trial>,
    /// The driver's id of the trial's GPU
    gpu: Option<u32>,
    /// Only print the runtime's debug ABI, or why that cannot be told
    #[arg(long)]
    abi: bool,
}

impl Subject {
    /// Waits for a line, by when a debugger has attached. The last line that it prints is a verdict.
    pub fn run(self) -> Outcome<()> {
        if self.abi {
            let abi = Runtime::start().and_then(|runtime| runtime.abi());
            let line = abi.map_or_else(|error| error.to_string(), |abi| abi.to_string());
            return Ok(writeln!(io::stdout(), "{line}")?);
        }
        io::stdin().read_line(&mut String::new())?;
        let runtime = Runtime::start()?;
        let verdict = match self.trial.zip(self.gpu) {
            Some((trial, gpu)) => run_trial(&runtime, trial, gpu)?,
            None => run_on_every_gpu(&runtime)?,
        };
        Ok(writeln!(io::stdout(), "{verdict}")?)
    }
}

fn run_trial(runtime: &Runtime, trial: Trial, id: u32) -> Outcome {
    let gpu = runtime.gpu_with(id)?;
    let code = code_for(&runtime.target_name(gpu)?)?.ok_or("there is no kernel for this GPU")?;
    let (kernel, memory) = match trial {
        Trial::Vram => (c"visit.kd", runtime.allocate_vram(gpu)?),
        Trial::PoolMemory => match runtime.map_virtual(gpu) {
            Ok(memory) => (c"visit.kd", memory),
            Err(error) => return Ok(error.to_string()),
        },
        Trial::Barrier => (c"meet.kd", 0),
        Trial::LateFault | Trial::PreciseFault => (c"stray.kd", 0),
        Trial::LastStore => (c"stray_last.kd", 0),
        Trial::Interpreter => (c"exercise.kd", 0),
    };
    let items = if trial == Trial::Barrier {
        MEETING
    } else {
        ITEMS as u16
    };
    let cells = runtime.finish(&runtime.launch(gpu, &code, kernel, items, memory)?);
    let expected: Vec<u32> = match trial {
        Trial::Barrier => (0..MEETING.into()).rev().collect(),
        _ => vec![VISITED + 1],
    };
    Ok(verdict_on(&cells[..expected.len()], &expected))
}

fn verdict_on(results: &[u32], expected: &[u32]) -> String {
    if results == expected {
        RIGHT.into()
    } else {
        format!("a kernel gave {results:?}")
    }
}

/// Prints the count of launches first.
fn run_on_every_gpu(runtime: &Runtime) -> Outcome {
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
        |(gpu, code): &(_, Vec<u8>)| runtime.launch(*gpu, code, c"selftest.kd", ITEMS as u16, 0);
    let launches: Vec<_> = gpus.iter().map(launch).collect::<Result<_, _>>()?;
    let mut expected: Vec<u32> = (400..).take(ITEMS).collect();
    expected[usize::from(LANE)] = CHANGED;
    let results = |launch| runtime.finish(launch)[RESULTS as usize..][..ITEMS].to_vec();
    let wrong = launches
        .iter()
        .map(results)
        .find(|results| *results != expected);
    Ok(verdict_on(wrong.as_ref().unwrap_or(&expected), &expected))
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
