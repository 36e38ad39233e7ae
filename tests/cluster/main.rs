//! Whole jobs, under real Slurm, Open MPI and sshd. Slurm's nodes share one software GPU.

mod launchers;
mod slurm;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;
use wavestub_harness::{Node, Process, Sample, as_root, binary, root, run, toolchain, wait_until};

/// A command's words, for another command to run.
fn words(command: &Command) -> Vec<String> {
    let all = [command.get_program()]
        .into_iter()
        .chain(command.get_args());
    all.map(|word| word.to_str().unwrap().into()).collect()
}

fn job() -> Sample {
    Sample::new("job.hip")
}

/// Slurm, in namespaces that no other process can reach and that end with this value.
struct Cluster {
    _init: Process,
    folder: TempDir,
    /// Its first process, as seen from outside.
    inside: String,
}

impl Cluster {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut node = Node::default().command(root().join("tests/cluster/start.sh"));
        node.arg(toolchain().join("servers"));
        let mut command = as_root("unshare");
        command.args([
            "--net",
            "--uts",
            "--pid",
            "--fork",
            "--kill-child",
            "--mount-proc",
        ]);
        // The shell stays, to collect orphans.
        command.args(["sh", "-c", r#""$@"; exit"#, folder.path().to_str().unwrap()]);
        let init = Process::spawn(command.args(words(&node)).current_dir(&folder));
        init.stdout.wait_for("the cluster is up");
        let pattern = format!("^sh -c .* {} ", folder.path().display());
        let inside = run(Command::new("pgrep").args(["-f", &pattern])).success();
        Self {
            _init: init,
            folder,
            inside: inside.trim().into(),
        }
    }

    /// A shell command on the login node, where `$WAVESTUB` and `$JOB` name the programs.
    fn command(&self, line: &str) -> Command {
        let script = self.path(&format!("script-{}", fastrand::u64(..)));
        let (daemon, job) = (binary("wavestub"), job().build());
        let start = format!("cd {} && . ./environment", self.folder.path().display());
        let names = format!("export WAVESTUB={} JOB={}", daemon.display(), job.display());
        fs::write(&script, format!("{start}\n{names}\n{line}\n")).unwrap();
        let mut command = as_root("nsenter");
        command.args([
            "--target",
            &self.inside,
            "--net",
            "--uts",
            "--pid",
            "--mount",
            "bash",
        ]);
        command.arg(script);
        command
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Starts job 1, and waits until so many of its ranks run.
    fn start_job(&self, line: &str, ranks: usize) -> Process {
        let process = Process::spawn(&self.command(line));
        wait_until("the ranks run", || {
            (process.stdout.text().matches(" runs").count() == ranks).then_some(())
        });
        process
    }

    /// Lets a job end, and requires so many ranks to have come out right.
    #[track_caller]
    fn assert_right(&self, mut job: Process, ranks: usize) {
        fs::write(self.path("end"), "").unwrap();
        assert_eq!(
            job.finish().success().matches("ends with 0 wrong").count(),
            ranks
        );
    }
}
