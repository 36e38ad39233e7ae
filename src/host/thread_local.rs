//! Finds thread-local variables, by the layout that glibc publishes for debuggers.

use object::{Object, ObjectSymbol};

use super::{HostError, HostState, Tid, libraries, map_file};

/// Where a thread's control block points to its vector of storage blocks.
const VECTOR_AT: u64 = 8;
const ENTRY_SIZE: u64 = 16;

/// The address of the storage that a thread has for the library with this `link_map`, which is 0
/// for a static program.
pub fn block(host: &dyn HostState, tid: Tid, link_map: u64) -> Result<u64, HostError> {
    let word = |address: u64| {
        let mut bytes = [0; 8];
        let is_whole = host.read(address, &mut bytes) == bytes.len();
        (is_whole.then(|| u64::from_ne_bytes(bytes))).ok_or(HostError::Memory(address))
    };
    let control_block = host.registers(tid)?.fs_base;
    let module = match link_map {
        0 => 1,
        _ => {
            let [module, offset] = link_map_fields(host)
                .ok_or(HostError::NoStorage("the C library does not describe it"))?
                .map(|field| word(link_map.wrapping_add(field)));
            // A library that has no place beside the control block has 0, -1 or -2 here.
            if let offset @ 1.. = offset? as i64 {
                return Ok(control_block.wrapping_sub(offset as u64));
            }
            module?
        }
    };
    let vector = word(control_block.wrapping_add(VECTOR_AT))?;
    let is_listed = (1..=word(vector.wrapping_sub(ENTRY_SIZE))?).contains(&module);
    match word(vector.wrapping_add(module.wrapping_mul(ENTRY_SIZE))) {
        Ok(block) if is_listed && ![0, u64::MAX].contains(&block) => Ok(block),
        _ => Err(HostError::NoStorage("the thread has not used it yet")),
    }
}

/// The offsets of `l_tls_modid` and `l_tls_offset`. Before glibc 2.34, libpthread describes them.
fn link_map_fields(host: &dyn HostState) -> Option<[u64; 2]> {
    let is_glibc = |name: &str| {
        ["/libc.so", "/libpthread.so"]
            .iter()
            .any(|it| name.contains(it))
    };
    let mut glibc = libraries::loaded(host)
        .into_iter()
        .filter(|it| is_glibc(&it.name.to_string_lossy()));
    glibc.find_map(|library| {
        let bytes = map_file(&host.locate(&library.name).ok()?).ok()?;
        let file = object::File::parse(&*bytes).ok()?;
        let field = |name: &str| {
            let mut symbols = file.dynamic_symbols().chain(file.symbols());
            let symbol = symbols.find(|symbol| symbol.name() == Ok(name))?;
            // A size in bits, a count and an offset.
            let mut description = [0u32; 3];
            let address = library.bias.wrapping_add(symbol.address());
            (host.read(address, bytemuck::bytes_of_mut(&mut description)) == 12)
                .then_some(description[2].into())
        };
        Some([
            field("_thread_db_link_map_l_tls_modid")?,
            field("_thread_db_link_map_l_tls_offset")?,
        ])
    })
}
