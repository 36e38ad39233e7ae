//! A test bench: one wave, a small memory, and LLVM's tools to make its code.

use std::io::Write;
use std::process::{Command, Stdio};

use wavestub_isa::{
    Access, Apertures, CodeCache, Context, Fault, FaultCause, Memory, Target, TrapHandler, Watch,
    Wave, WaveSize, Yield,
};

/// The size of the memory, which starts at address 0.
pub const MEMORY_SIZE: usize = 0x1_0000;
/// What the queue's doorbell is.
pub const DOORBELL: u32 = 0x2a5;

/// Runs a tool on `input`, and gives its output whatever its exit status.
pub fn filter(command: &mut Command, input: Vec<u8>) -> Vec<u8> {
    let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut child = spawned.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let mut stdin = child.stdin.take().expect("the input is a pipe");
    std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(&input).expect("the tool reads its input"));
        child.wait_with_output().expect("the tool ends").stdout
    })
}

/// LLVM's assembler and disassembler for a target.
pub fn llvm_mc(target: Target) -> Command {
    let mut command = Command::new("llvm-mc-22");
    command.args([
        "-triple=amdgcn-amd-amdhsa",
        &format!("-mcpu={}", target.name),
    ]);
    command
}

pub struct Bytes(pub Vec<u8>);

impl Bytes {
    fn range(&mut self, address: u64, length: usize, access: Access) -> Result<&mut [u8], Fault> {
        let address_of_fault = address.max(MEMORY_SIZE as u64);
        let fault = Fault {
            address: address_of_fault,
            access,
            cause: FaultCause::NotPresent,
        };
        self.0
            .get_mut(address as usize..)
            .and_then(|rest| rest.get_mut(..length))
            .ok_or(fault)
    }
}

impl Memory for Bytes {
    fn fetch(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Fault> {
        bytes.copy_from_slice(self.range(address, bytes.len(), Access::Execute)?);
        Ok(())
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Fault> {
        bytes.copy_from_slice(self.range(address, bytes.len(), Access::Read)?);
        Ok(())
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Fault> {
        self.range(address, bytes.len(), Access::Write)?
            .copy_from_slice(bytes);
        Ok(())
    }

    fn atomic(
        &mut self,
        address: u64,
        size: usize,
        update: &dyn Fn(u64) -> u64,
    ) -> Result<u64, Fault> {
        let value = self.range(address, size, Access::Atomic)?;
        let old = value
            .iter()
            .rev()
            .fold(0, |old, &byte| old << 8 | u64::from(byte));
        value.copy_from_slice(&update(old).to_le_bytes()[..size]);
        Ok(old)
    }
}

pub struct Bench {
    pub wave: Wave,
    pub memory: Bytes,
    pub code: CodeCache,
    pub lds: Vec<u8>,
    pub handler: TrapHandler,
    pub watches: [Option<Watch>; 4],
}

impl Bench {
    /// A wave at address 0 with every lane on, denormals kept, and its lane numbers in v0.
    pub fn new(target: Target, size: WaveSize) -> Self {
        let mut wave = Wave::new(target, size, 64, 64);
        wave.set_exec(size.all_lanes());
        wave.mode = wavestub_isa::hwreg::mode::FP_DENORM;
        wave.vgprs[0] = std::array::from_fn(|lane| lane as u32);
        Self {
            wave,
            memory: Bytes(vec![0; MEMORY_SIZE]),
            code: CodeCache::default(),
            lds: vec![0; 1024],
            handler: TrapHandler::default(),
            watches: [None; 4],
        }
    }

    /// A wave of the target's usual size at the start of `source`, whose lines `;` separates.
    /// `s_endpgm` follows the code.
    pub fn with(target: &str, source: &str) -> Self {
        let target = Target::named(target).expect("a known target");
        let wave32 = target.family.generation() >= 10;
        let mut bench = Self::new(
            target,
            if wave32 {
                WaveSize::Wave32
            } else {
                WaveSize::Wave64
            },
        );
        let source = format!("{}\ns_endpgm\n", source.replace(';', "\n"));
        let object = filter(llvm_mc(target).arg("-filetype=obj"), source.into());
        let code = filter(
            Command::new("llvm-objcopy-22").args(["-Obinary", "-", "-"]),
            object,
        );
        assert!(!code.is_empty(), "the source assembles");
        bench.memory.0[..code.len()].copy_from_slice(&code);
        bench
    }

    pub fn run(&mut self, budget: u32) -> Yield {
        let mut context = Context {
            memory: &mut self.memory,
            code: &mut self.code,
            lds: &mut self.lds,
            checks_lds: false,
            barrier_signals: 0,
            apertures: Apertures::default(),
            handler: self.handler,
            watches: self.watches,
            doorbell_id: DOORBELL,
            clock: 0,
        };
        self.wave.run(&mut context, budget)
    }
}
