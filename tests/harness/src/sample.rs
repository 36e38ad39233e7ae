//! Compiles sample programs, once for each content and command line.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::process::run;
use crate::workspace::{build_folder, gpu, prepare, root, toolchain};

/// A source file and how to compile it.
#[derive(Clone, Debug)]
pub struct Sample {
    source: PathBuf,
    compiler: PathBuf,
    targets: Vec<String>,
    flags: Vec<String>,
}

impl Sample {
    /// A file of `tests/kernels`, or any absolute path, to be compiled with `-g -O0`.
    ///
    /// A `.c` file is a host program and a `.cl` file becomes a bare code object. Anything else
    /// goes to `scripts/hipcc`.
    pub fn new(source: impl AsRef<Path>) -> Self {
        let source = root().join("tests/kernels").join(source);
        let sample = Self {
            compiler: root().join("scripts/hipcc"),
            targets: vec![crate::known_relative(&gpu()).into()],
            flags: vec!["-g".into(), "-O0".into()],
            source,
        };
        match sample.source.extension().and_then(OsStr::to_str) {
            Some("c") => sample.compiler("clang-22").targets([]).flags(["-pthread"]),
            Some("cl") => {
                let libraries = toolchain().join("device-libs/lib/amdgcn/bitcode");
                sample.compiler("clang-22").flags([
                    "-cl-std=CL2.0",
                    "--target=amdgcn-amd-amdhsa",
                    "-mcode-object-version=5",
                    &format!("--rocm-device-lib-path={}", libraries.display()),
                ])
            }
            _ => sample,
        }
    }

    /// Adds flags, which override the earlier ones.
    pub fn flags<'a>(mut self, flags: impl IntoIterator<Item = &'a str>) -> Self {
        self.flags.extend(flags.into_iter().map(String::from));
        self
    }

    /// Builds a plain C++ program with the headers and libraries of a ROCm runtime, such as 6.3.3.
    /// Name the libraries with [`Self::flags`].
    pub fn against_runtime(self, runtime: &str) -> Self {
        let headers = toolchain().join(format!("rocm-{runtime}/include"));
        let link = run(Command::new(root().join("scripts/link-flags")).arg(runtime)).success();
        self.compiler("clang++-22")
            .targets([])
            .flags([format!("-I{}", headers.display()).as_str()])
            .flags(link.lines())
    }

    /// Compiles for these targets in place of [`gpu`].
    pub fn targets<'a>(mut self, targets: impl IntoIterator<Item = &'a str>) -> Self {
        self.targets = targets.into_iter().map(String::from).collect();
        let is_opencl = self.source.extension().is_some_and(|it| it == "cl");
        if is_opencl && self.targets.iter().any(|it| crate::needs_llvm_23(it)) {
            return self.compiler("scripts/llvm-23");
        }
        self
    }

    /// Uses another compiler: a command, or a path from the top of the repository.
    pub fn compiler(mut self, compiler: &str) -> Self {
        self.compiler = if compiler.contains('/') {
            root().join(compiler)
        } else {
            compiler.into()
        };
        self
    }

    /// The number of the one line of the source that holds `text`.
    #[track_caller]
    pub fn line(&self, text: &str) -> u32 {
        let source = fs::read_to_string(&self.source).expect("the sample exists");
        let lines: Vec<_> = (1..)
            .zip(source.lines())
            .filter(|(_, l)| l.contains(text))
            .collect();
        assert_eq!(
            lines.len(),
            1,
            "lines of {:?} with {text:?}: {lines:?}",
            self.source
        );
        lines[0].0
    }

    /// `FILE:LINE` of [`Self::line`], for a breakpoint.
    #[track_caller]
    pub fn at(&self, text: &str) -> String {
        let file = self.source.file_name().expect("the sample is a file");
        format!("{}:{}", file.display(), self.line(text))
    }

    /// The compiled file, which is named after the source's stem.
    pub fn build(&self) -> PathBuf {
        let folder = build_folder().join(format!("samples/{:016x}", self.key()));
        let output = folder.join(self.source.file_stem().expect("the sample is a file"));
        fs::create_dir_all(&folder).expect("the build folder is writable");
        let lock = File::open(&folder).expect("the folder exists");
        lock.lock().expect("the folder can be locked");
        if !output.exists() {
            let opencl = self
                .source
                .extension()
                .is_some_and(|extension| extension == "cl");
            let target_flag = if opencl { "-mcpu" } else { "--offload-arch" };
            let partial = output.with_extension("partial");
            prepare(
                Command::new(&self.compiler)
                    .args(
                        self.targets
                            .iter()
                            .map(|target| format!("{target_flag}={target}")),
                    )
                    .arg(&self.source)
                    .args(&self.flags)
                    .arg("-o")
                    .arg(&partial),
            );
            fs::rename(partial, &output).expect("the compiler wrote its output");
        }
        output
    }

    /// Covers the command line, the source, the headers beside it and the compiler's scripts.
    fn key(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (
            &self.source,
            &self.compiler,
            &self.targets,
            &self.flags,
            toolchain(),
        )
            .hash(&mut hasher);
        std::env::var_os("WAVESTUB_ROCM").hash(&mut hasher);
        let beside = self.source.parent().expect("the path is absolute");
        let mut inputs = files(beside, |name| name.ends_with(".h"));
        inputs.extend(files(&root().join("scripts"), |name| {
            name.starts_with("hipcc")
        }));
        inputs.extend([self.source.clone(), self.compiler.clone()]);
        for input in inputs {
            fs::read(input).ok().hash(&mut hasher);
        }
        hasher.finish()
    }
}

fn files(folder: &Path, wanted: fn(&str) -> bool) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).expect("the folder exists").flatten();
    let entries = entries.filter(|entry| wanted(&entry.file_name().to_string_lossy()));
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Adds `worker.py` with its first two arguments to a command that runs Python.
///
/// It gets ROCm 6, because ROCm 7 needs a newer C library than Python has loaded.
pub fn python_worker(command: &mut Command) -> &mut Command {
    let libraries = toolchain().join("rocm-6.3.3/lib");
    command
        .arg(root().join("tests/kernels/worker.py"))
        .arg(libraries.join("libamdhip64.so"));
    command
        .arg(Sample::new("fill.cl").flags(["-O2"]).build())
        .env("LD_LIBRARY_PATH", libraries)
}
