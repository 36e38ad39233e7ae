//! For tests: one wave of a compiled kernel on wavesim's interpreter, with no runtime or daemon.
//!
//! The kernel's only argument is a buffer for its output. Unset state is junk, not zero.

use std::rc::Rc;

use object::{Object, ObjectSegment, ObjectSymbol};
use wavestub_arch::{AddressSpace, Family, Register, private_lane_offset};
use wavestub_harness::Sample;
use wavestub_isa::{Access, CodeCache, Context, Fault, FaultCause, Memory, Wave, WaveSize, Yield};

use crate::symbols::{AccessError, Bias, Catalog, CodeObject, Launch, ObjectId, WaveState};

/// Where the object is loaded; the other regions follow it.
const BIAS: u64 = 0x7f12_0000_0000;
const ARGUMENTS: u64 = BIAS + 0x10_0000;
const OUTPUT: u64 = ARGUMENTS + 0x1000;
const SCRATCH: u64 = OUTPUT + 0x1000;
const END: u64 = SCRATCH + 0x20_0000;
/// Where a kernel descriptor says which user SGPRs it wants, and its wave size.
const CODE_PROPERTIES: usize = 56;
const WAVE32: u16 = 1 << 10;

struct Ram(Vec<u8>);

impl Ram {
    fn at(&mut self, address: u64, size: usize) -> Result<&mut [u8], Fault> {
        let start = address.wrapping_sub(BIAS) as usize;
        self.0
            .get_mut(start..start.wrapping_add(size))
            .ok_or(Fault {
                address,
                access: Access::Read,
                cause: FaultCause::NotPresent,
            })
    }
}

impl Memory for Ram {
    fn fetch(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Fault> {
        self.read(address, bytes)
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Fault> {
        self.at(address, bytes.len())
            .map(|ram| bytes.copy_from_slice(ram))
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Fault> {
        self.at(address, bytes.len())
            .map(|ram| ram.copy_from_slice(bytes))
    }

    fn atomic(&mut self, _: u64, _: usize, _: &dyn Fn(u64) -> u64) -> Result<u64, Fault> {
        panic!("the rig's kernels have no atomics")
    }
}

/// A code object and a wave that runs it.
pub struct Rig {
    pub catalog: Catalog,
    pub wave: Wave,
    object: Rc<CodeObject>,
    target: wavestub_isa::Target,
    ram: Ram,
    code: CodeCache,
    lds: Vec<u8>,
}

impl Rig {
    /// Compiles a sample's GPU code and loads it.
    pub fn load(sample: Sample) -> Self {
        let sample = sample.flags(["--genco", "--no-gpu-bundle-output"]);
        Self::from_elf(std::fs::read(sample.build()).unwrap())
    }

    /// Loads a code object.
    pub fn from_elf(bytes: Vec<u8>) -> Self {
        let mut ram = Ram(vec![0; (END - BIAS) as usize]);
        for segment in object::File::parse(&*bytes).unwrap().segments() {
            ram.write(BIAS + segment.address(), segment.data().unwrap())
                .unwrap();
        }
        ram.write(ARGUMENTS, &OUTPUT.to_le_bytes()).unwrap();
        fastrand::Rng::with_seed(1).fill(ram.at(SCRATCH, 0x4_0000).unwrap());
        let mut catalog = Catalog::default();
        let loaded = catalog.insert(ObjectId(1), "rig", bytes.into(), Bias(BIAS));
        let object = loaded.unwrap().object.clone();
        let target = wavestub_isa::Target::named(object.target().unwrap().name).unwrap();
        Self {
            catalog,
            wave: Wave::new(target, WaveSize::Wave64, 0, 0),
            object,
            target,
            ram,
            code: CodeCache::default(),
            lds: vec![0; 1 << 16],
        }
    }

    /// The loaded object.
    pub fn object(&self) -> Rc<CodeObject> {
        self.object.clone()
    }

    /// Puts a full wave at a kernel's entry.
    pub fn start(&mut self, kernel: &str) {
        let elf = object::File::parse(&self.object.bytes()[..]).unwrap();
        let address = |name: &str| BIAS + elf.symbol_by_name(name).unwrap().address();
        let descriptor = self.ram.at(address(&format!("{kernel}.kd")), 64).unwrap();
        let properties = u16::from_le_bytes(*descriptor[CODE_PROPERTIES..].first_chunk().unwrap());
        let (size, index_stride) = match properties & WAVE32 {
            0 => (WaveSize::Wave64, 3),
            _ => (WaveSize::Wave32, 2),
        };
        let mut wave = Wave::new(self.target, size, 256, 256);
        let mut random = fastrand::Rng::with_seed(2);
        for vector in wave.vgprs.iter_mut().chain(&mut wave.accs) {
            vector.fill_with(|| random.u32(..));
        }
        wave.vgprs[0] = std::array::from_fn(|lane| lane as u32);
        wave.vgprs[1..3].fill([0; 64]);
        wave.sgprs_mut()[20..100].fill_with(|| random.u32(..));

        let pair = |value: u64| vec![value as u32, (value >> 32) as u32];
        // A swizzled buffer that adds the lane, the packet, the queue, the arguments, the dispatch's
        // number and the scratch address.
        let stack = [
            pair(SCRATCH | 1 << 63),
            vec![u32::MAX, 1 << 23 | index_stride << 21],
        ]
        .concat();
        let rest = [ARGUMENTS, ARGUMENTS, ARGUMENTS, 0, SCRATCH].map(pair);
        let offered = std::iter::once(stack).chain(rest).enumerate();
        let user = offered.filter(|(bit, _)| properties >> bit & 1 == 1);
        for (register, value) in wave
            .sgprs_mut()
            .iter_mut()
            .zip(user.flat_map(|(_, words)| words))
        {
            *register = value;
        }
        wave.set_flat_scratch(SCRATCH);
        wave.set_exec(size.all_lanes());
        wave.pc = address(kernel);
        self.ram.at(OUTPUT, 0x1000).unwrap().fill(0);
        self.wave = wave;
    }

    /// Runs one instruction, and says whether the wave goes on.
    pub fn step(&mut self) -> bool {
        let mut context = Context {
            memory: &mut self.ram,
            code: &mut self.code,
            lds: &mut self.lds,
            checks_lds: false,
            barrier_signals: 0,
            apertures: Default::default(),
            handler: Default::default(),
            watches: [None; 4],
            doorbell_id: 0,
            clock: 0,
        };
        match self.wave.run(&mut context, 1) {
            Yield::Budget => true,
            Yield::End => false,
            other => panic!("{other:x?} at {:#x}", self.wave.pc - BIAS),
        }
    }

    /// A word of the kernel's output.
    pub fn output(&mut self, index: u64) -> u32 {
        u32::from_le_bytes(
            *self
                .ram
                .at(OUTPUT + 4 * index, 4)
                .unwrap()
                .first_chunk()
                .unwrap(),
        )
    }

    /// The start of the wave's private memory.
    pub fn stack(&mut self, size: usize) -> &mut [u8] {
        self.ram.at(SCRATCH, size).unwrap()
    }
}

/// A word of a register: a lane, if it is a vector.
pub fn register_word(wave: &Wave, register: Register, word: usize) -> Option<u32> {
    let half = |value: u64| Some(value.checked_shr(32 * word as u32)? as u32);
    match register {
        Register::Pc => half(wave.pc),
        Register::Exec => half(wave.exec()),
        Register::Vcc => half(wave.vcc()),
        Register::M0 => Some(wave.m0()),
        Register::Scalar(index) => wave.sgprs().get(usize::from(index)).copied(),
        Register::Vector(index) => wave.vgprs[usize::from(index)].get(word).copied(),
        Register::Acc(index) => wave.accs[usize::from(index)].get(word).copied(),
        _ => None,
    }
}

impl WaveState for Rig {
    fn family(&self) -> &'static Family {
        self.object.target().unwrap().family
    }

    fn lanes(&self) -> u32 {
        self.wave.size().lanes() as u32
    }

    fn launch(&self) -> Option<Launch> {
        None
    }

    fn resolve(&self, _: u32, generic: u64) -> Result<(AddressSpace, u64), AccessError> {
        Ok((AddressSpace::Global, generic))
    }

    fn read_register(
        &self,
        register: Register,
        offset: usize,
        bytes: &mut [u8],
    ) -> Result<(), AccessError> {
        for (at, byte) in (offset..).zip(bytes) {
            let word =
                register_word(&self.wave, register, at / 4).ok_or(AccessError::OptimisedOut)?;
            *byte = word.to_le_bytes()[at % 4];
        }
        Ok(())
    }

    fn read_memory(
        &self,
        space: AddressSpace,
        lane: u32,
        address: u64,
        bytes: &mut [u8],
    ) -> Result<(), AccessError> {
        assert_eq!(space, AddressSpace::PrivateLane);
        for (at, byte) in (address..).zip(bytes) {
            let at = SCRATCH - BIAS + private_lane_offset(at as u32, lane, self.lanes());
            *byte = *self
                .ram
                .0
                .get(at as usize)
                .ok_or(AccessError::OptimisedOut)?;
        }
        Ok(())
    }
}
