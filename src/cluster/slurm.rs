//! Running `wavestub node` on a job's nodes, through Slurm's commands.

use std::env;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use super::Message;
use super::allocation::{self, JobName, Site};
use super::census::{MARK, STEP_NAME};

/// The most nodes that are asked at a time.
const AT_ONCE: usize = 32;
/// The longest line from a node.
const MOST_LINE_BYTES: u64 = 64 << 20;
/// The variables that say how to reach Slurm. Its others describe the job that we may be in.
const KEPT_VARIABLES: [&str; 4] = [
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SLURM_CLUSTERS",
    "SLURM_JWT",
];

/// A running job.
pub struct Job {
    pub id: u32,
    /// The numbers of all its parts.
    parts: Vec<u32>,
    pub nodes: Vec<Site>,
    step: Option<u32>,
    /// Where the nodes have wavestub.
    program: PathBuf,
    /// How long a node may be silent.
    pub patience: Duration,
}

/// What asking a node brings. Its end comes last, with the cause if it failed.
pub enum Answer {
    Said(Message),
    Ended(Result<(), String>),
}

fn slurm(name: &str) -> Command {
    let mut command = Command::new(name);
    for (variable, _) in env::vars_os() {
        let text = variable.to_string_lossy();
        let is_slurms = ["SLURM_", "SRUN_", "SQUEUE_"]
            .iter()
            .any(|it| text.starts_with(it));
        if is_slurms && !KEPT_VARIABLES.contains(&&*text) {
            command.env_remove(&variable);
        }
    }
    command
}

pub fn cannot_run(name: &str, error: io::Error) -> String {
    format!("cannot run Slurm's {name}: {error}")
}

pub(super) fn output_of(name: &str, arguments: &[&str]) -> Result<String, String> {
    let output = slurm(name).args(arguments).output();
    let output = output.map_err(|error| cannot_run(name, error))?;
    match output.status.success() {
        true => Ok(String::from_utf8_lossy(&output.stdout).into()),
        false => Err(gist(&output.stderr).unwrap_or(format!("{name} failed"))),
    }
}

/// The first of a command's errors, which may follow warnings.
fn gist(errors: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(errors);
    let mut lines = text.lines().filter(|line| !line.trim().is_empty());
    let first = lines
        .clone()
        .find(|line| line.contains("error"))
        .or(lines.next())?;
    Some(first.replace(char::is_control, " "))
}

impl Job {
    pub fn find(name: &JobName, program: PathBuf, patience: Duration) -> Result<Self, String> {
        let (parts, nodes) = allocation::find(name)?;
        Ok(Self {
            id: parts[0],
            parts,
            nodes,
            step: name.step,
            program,
            patience,
        })
    }

    /// Runs `wavestub node WORDS…` on one node, beside the job's own steps, with its streams piped.
    pub fn visit(&self, site: &Site, words: &[String]) -> Command {
        let mut command = slurm("srun");
        command
            .args([
                format!("--jobid={}", site.job),
                format!("--nodelist={}", site.node),
            ])
            .args(site.part.map(|part| format!("--het-group={part}")))
            // Otherwise the step asks this one node for all of the job's GPUs. With none, a device
            // cgroup would hide them.
            .args((site.gpus > 0).then(|| format!("--gres=gpu:{}", site.gpus)))
            .args([
                "--overlap",
                "--nodes=1",
                "--ntasks=1",
                "--cpu-bind=none",
                "--mpi=none",
            ])
            .args([
                "--quiet",
                "--chdir=/",
                "--export=ALL",
                "--job-name",
                STEP_NAME,
            ])
            .arg(&self.program)
            .arg("node")
            .args(words)
            .env(MARK, "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        // srun answers Ctrl-C by killing its step. It should rather end when its input does.
        command.process_group(0);
        command
    }

    /// Has each of `nodes` do `task`, until all have ended or `hear` returns false.
    ///
    /// Each node gets a step of its own, because srun gives up a whole step for one dead node.
    pub fn ask(&self, nodes: &[Site], task: &str, mut hear: impl FnMut(&Site, Answer) -> bool) {
        let mut words = vec![
            task.into(),
            Vec::from_iter(self.parts.iter().map(u32::to_string)).join(","),
        ];
        words.extend(self.step.map(|step| step.to_string()));
        let waiting = Mutex::new(nodes.iter());
        let next = || waiting.lock().ok()?.next();
        let (sender, answers) = mpsc::channel();
        thread::scope(|scope| {
            for _ in 0..nodes.len().min(AT_ONCE) {
                let (sender, words) = (sender.clone(), &words);
                scope.spawn(move || {
                    while let Some(node) = next() {
                        let say = |answer| sender.send((node, answer)).is_ok();
                        let outcome = self.ask_one(node, words, |it| say(it.map(Answer::Said)));
                        if !say(Some(Answer::Ended(outcome))) {
                            break;
                        }
                    }
                });
            }
            drop(sender);
            // This ends early if the caller has heard enough.
            let _ = (answers.into_iter()).all(|(node, it)| it.is_none_or(|it| hear(node, it)));
        });
    }

    /// `hear` gets each message, and nothing now and then; it returns whether to go on.
    fn ask_one(
        &self,
        node: &Site,
        words: &[String],
        hear: impl Fn(Option<Message>) -> bool,
    ) -> Result<(), String> {
        const GLANCE: Duration = Duration::from_millis(100);
        let srun = self.visit(node, words).stderr(Stdio::piped()).spawn();
        let mut srun = srun.map_err(|error| cannot_run("srun", error))?;
        let (sender, messages) = mpsc::channel();
        let mut output = BufReader::new(srun.stdout.take().expect("it is piped"));
        thread::spawn(move || {
            while let Some(message) = next_message(&mut output)
                && sender.send(message).is_ok()
            {}
        });
        let mut stderr = srun.stderr.take().expect("it is piped");
        let errors = thread::spawn(move || {
            let mut errors = Vec::new();
            // After a failure, what was read so far is still worth showing.
            let _ = stderr.read_to_end(&mut errors);
            errors
        });
        let mut last_heard = None;
        let start = Instant::now();
        loop {
            let message = match messages.recv_timeout(GLANCE) {
                Ok(message) => Some(message),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => break,
            };
            last_heard = message.as_ref().map(|_| Instant::now()).or(last_heard);
            if !hear(message) || last_heard.unwrap_or(start).elapsed() > self.patience {
                // It fails only if srun has just ended.
                let _ = srun.kill().and_then(|()| srun.wait());
                return Err(format!("no answer in {} s", self.patience.as_secs()));
            }
        }
        let status = srun.wait().map_err(|error| error.to_string())?;
        if status.success() && last_heard.is_some() {
            return Ok(());
        }
        let errors = errors.join().unwrap_or_default();
        Err(gist(&errors).unwrap_or(format!("{} gave no answer", self.program.display())))
    }

    /// The node of a rank, and its processes. The first stands for it.
    pub fn locate(&self, wanted: u32) -> Result<(Site, Vec<i32>), String> {
        let (mut found, mut silent, mut on_a_node) = (Vec::new(), Vec::new(), 0);
        let mut rest = self.nodes.clone();
        // Ranks are usually dealt out in blocks, so the first node's count points to the right one.
        for round in 0.. {
            let asked: Vec<_> = match (round, (wanted as usize).checked_div(on_a_node)) {
                _ if rest.is_empty() || !found.is_empty() => break,
                (0, _) => vec![rest.remove(0)],
                (1, Some(index @ 1..)) if index <= rest.len() => vec![rest.remove(index - 1)],
                _ => std::mem::take(&mut rest),
            };
            self.ask(&asked, "list", |node, answer| {
                match answer {
                    Answer::Said(Message::Ranks(ranks)) => {
                        on_a_node = ranks.chunk_by(|a, b| a.rank == b.rank).count();
                        let ranks = ranks.into_iter().filter(|rank| rank.rank == wanted);
                        found.extend(ranks.map(|rank| (node.to_owned(), rank)));
                    }
                    Answer::Said(_) | Answer::Ended(Ok(())) => {}
                    Answer::Ended(Err(cause)) => {
                        silent.push(format!("; node {}: {cause}", node.node))
                    }
                }
                // A step that is cut off ends as a failure in the job's accounts.
                found.is_empty() || asked.len() == 1
            });
        }
        let id = self.id;
        match &found[..] {
            [] => Err(format!(
                "job {id} has no rank {wanted} running{}",
                silent.concat()
            )),
            [(site, first), rest @ ..]
                if rest
                    .iter()
                    .all(|(node, it)| node == site && it.step == first.step) =>
            {
                Ok((site.clone(), found.iter().map(|(_, it)| it.pid).collect()))
            }
            several => {
                let step = several.iter().find_map(|(_, rank)| rank.step).unwrap_or(0);
                Err(format!(
                    "several steps of job {id} have a rank {wanted}: name one, as in --job {id}.{step}"
                ))
            }
        }
    }
}

/// The next message of a node, or nothing at the end of its output.
pub fn next_message(output: &mut impl BufRead) -> Option<Message> {
    loop {
        let mut line = Vec::new();
        let length = output.take(MOST_LINE_BYTES).read_until(b'\n', &mut line);
        length.ok().filter(|length| *length > 0)?;
        if let Some(message) = Message::parse(&line) {
            return Some(message);
        }
    }
}
