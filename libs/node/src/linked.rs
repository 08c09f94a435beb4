//! Reads which libraries a program is linked to.

use elf::abi::{DT_NEEDED, SHT_DYNAMIC};
use elf::{ElfStream, endian::AnyEndian};
use std::fs::File;
use std::path::Path;

/// Returns the names of the libraries that the program itself needs, if it is an ELF file.
pub fn libraries(program: &Path) -> Option<Vec<String>> {
    let mut elf = ElfStream::<AnyEndian, _>::open_stream(File::open(program).ok()?).ok()?;
    let names_at = elf
        .section_headers()
        .iter()
        .find(|section| section.sh_type == SHT_DYNAMIC)?
        .sh_link;
    let names = *elf.section_headers().get(names_at as usize)?;
    let needed = elf
        .dynamic()
        .ok()??
        .iter()
        .filter(|entry| entry.d_tag == DT_NEEDED);
    let offsets: Vec<u64> = needed.map(|entry| entry.d_val()).collect();
    let names = elf.section_data_as_strtab(&names).ok()?;
    offsets
        .into_iter()
        .map(|offset| Some(names.get(offset as usize).ok()?.to_owned()))
        .collect()
}
