//! Reads `plugstack.conf` as Slurm does, and the release for which a plugin was built.

use super::slurm::Release;
use elf::{ElfStream, endian::AnyEndian, endian::EndianParse};
use slurm_nsys_node::slurm_conf::Conf;
use slurm_nsys_node::slurm_conf::{files, glob};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

/// The usual builds of Slurm look for a plugin with a bare name in these directories, unless
/// PluginDir is set.
const PLUGIN_DIRECTORIES: &str = "/usr/lib64/slurm:/usr/lib/x86_64-linux-gnu/slurm-wlm:\
    /usr/lib/aarch64-linux-gnu/slurm-wlm:/usr/lib/slurm:/usr/local/lib/slurm";

#[derive(Clone, Debug)]
pub struct Line {
    /// Where the line stands, in the form `FILE:NUMBER`.
    pub place: String,
    pub keyword: String,
    pub path: PathBuf,
}

impl Line {
    fn has_name(&self, part: &str) -> bool {
        self.path
            .file_name()
            .is_some_and(|name| name.to_string_lossy().contains(part))
    }

    pub fn is_ours(&self) -> bool {
        self.has_name("spank_nsys.so")
    }

    pub fn is_pyxis(&self) -> bool {
        self.has_name("pyxis") && self.is_loaded()
    }

    /// Slurm takes a carriage return for a part of the path.
    pub fn has_carriage_return(&self) -> bool {
        self.path.to_string_lossy().ends_with('\r')
    }

    pub fn is_loaded(&self) -> bool {
        ["optional", "required"].contains(&self.keyword.as_str()) && !self.has_carriage_return()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Stack {
    pub path: PathBuf,
    /// The lines of all files in the order in which Slurm reads them, including the `include`
    /// lines.
    pub lines: Vec<Line>,
    /// The files that cannot be read, each with the reason.
    pub unreadable: Vec<String>,
}

impl Stack {
    pub fn read(conf: &Conf) -> Stack {
        let mut stack = Stack {
            path: conf.plugstack(),
            ..Stack::default()
        };
        stack.add_file(&conf.plugstack(), &mut (0..files::MAX_INCLUDES));
        let directories = conf.slurm.get("PluginDir").unwrap_or(PLUGIN_DIRECTORIES);
        for line in stack
            .lines
            .iter_mut()
            .filter(|line| line.is_loaded() && line.path.is_relative())
        {
            let found = std::env::split_paths(directories)
                .map(|directory| directory.join(&line.path))
                .find(|path| path.exists());
            line.path = found.unwrap_or(line.path.clone());
        }
        stack
    }

    fn add_file(&mut self, path: &Path, budget: &mut std::ops::Range<usize>) {
        match budget.next().map(|_| files::read(path)) {
            Some(Ok(text)) => self.add(&text, path, budget),
            Some(Err(error)) if error.kind() != ErrorKind::NotFound => {
                self.unreadable
                    .push(format!("{} cannot be read: {error}", path.display()));
            }
            _ => {}
        }
    }

    pub fn add(&mut self, text: &str, file: &Path, budget: &mut std::ops::Range<usize>) {
        for (line, number) in text.split('\n').zip(1..) {
            let mut words = line
                .split('#')
                .next()
                .unwrap_or_default()
                .split([' ', '\t'])
                .filter(|word| !word.is_empty());
            let (Some(keyword), Some(path)) = (words.next(), words.next()) else {
                continue;
            };
            self.lines.push(Line {
                place: format!("{}:{number}", file.display()),
                keyword: keyword.into(),
                path: path.into(),
            });
            if keyword == "include" {
                for included in glob::expand(&file.with_file_name("").join(path)) {
                    self.add_file(&included, budget);
                }
            }
        }
    }

    pub fn ours(&self) -> impl Iterator<Item = &Line> {
        self.lines
            .iter()
            .filter(|line| line.is_ours() && line.is_loaded())
    }
}

/// Reads `plugin_version` from the ELF file, since loading the plugin would run its code. An error
/// is worded to follow the file's name.
pub fn built_for(plugin: &Path) -> Result<Release, String> {
    let file = files::open(plugin).map_err(|error| format!("cannot be read: {error}"))?;
    let read = || {
        let mut elf = ElfStream::<AnyEndian, _>::open_stream(file).ok()?;
        let (symbols, names) = elf.dynamic_symbol_table().ok()??;
        let symbol = symbols
            .iter()
            .find(|symbol| names.get(symbol.st_name as usize).ok() == Some("plugin_version"))?;
        let (section, order) = (
            *elf.section_headers().get(usize::from(symbol.st_shndx))?,
            elf.ehdr.endianness,
        );
        let mut offset = usize::try_from(symbol.st_value.checked_sub(section.sh_addr)?).ok()?;
        order
            .parse_u32_at(&mut offset, elf.section_data(&section).ok()?.0)
            .ok()
    };
    read()
        .map(Release::from_number)
        .ok_or("is not a plugin of Slurm".into())
}
