//! Where a process stands in a parallel job, and names that take its rank and host.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::Pid;
use crate::linux::Environment;

const OPEN_MPI_RANK: &str = "OMPI_COMM_WORLD_RANK";
const MPI_RANKS: [&str; 3] = [OPEN_MPI_RANK, "PMIX_RANK", "PMI_RANK"];
/// Slurm numbers the batch, extern and interactive steps from here.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

/// What a launcher has told a process through its environment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    pub pid: i32,
    pub job: Option<u32>,
    /// The Slurm step. Open MPI's ranks have none, as only some of them are in one.
    pub step: Option<u32>,
    pub rank: Option<u32>,
    /// Its place among the node's ranks, where torchrun gives one.
    pub local_rank: Option<u32>,
    /// The rank that Slurm gave it, or the launcher that started it.
    pub task: Option<u32>,
    /// Whether the rank is that of MPI's launcher or of torchrun, and not only Slurm's.
    pub has_launcher: bool,
    /// Slurm's name for the node.
    pub node: Option<String>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlacementError {
    #[error(
        "this process has no rank: start it with srun, mpirun or torchrun, or set one of {}, SLURM_PROCID, RANK",
        MPI_RANKS.join(", ")
    )]
    NoRank,
    #[error("this process is in no Slurm job, so %j means nothing")]
    NoJob,
}

impl Placement {
    pub fn own() -> Self {
        let pid = Pid(std::process::id() as i32);
        Self::parse(pid, &Environment::of(pid.0))
    }

    /// Nothing is known of another user's process.
    pub fn of(pid: Pid) -> Self {
        Self::parse(pid, &super::environment_of(pid))
    }

    pub fn parse(pid: Pid, environment: &Environment) -> Self {
        let text = |name: &str| environment.get(name);
        let number = |name: &str| text(name)?.parse::<u32>().ok();
        // The innermost launcher counts, since its ranks inherit the variables of the others. RANK
        // is too common a name to count as torchrun's by itself.
        let (plain, local_rank) = (number("RANK"), number("LOCAL_RANK"));
        let launched = local_rank
            .and(plain)
            .or(MPI_RANKS.into_iter().find_map(number));
        // A batch script has a SLURM_PROCID too.
        let step = number("SLURM_STEP_ID").filter(|step| *step < FIRST_SPECIAL_STEP);
        let task = step.and(number("SLURM_PROCID"));
        Self {
            pid: pid.0,
            job: number("SLURM_JOB_ID"),
            step: step.filter(|_| text(OPEN_MPI_RANK).is_none()),
            rank: launched.or(task).or(plain).or(local_rank),
            local_rank,
            task,
            has_launcher: launched.is_some(),
            node: text("SLURMD_NODENAME").map(Into::into),
        }
    }

    /// For a name that must come out: a process with no rank has ours, or else counts as rank 0.
    pub fn or_own(self) -> Self {
        let own = Self::own();
        Self {
            rank: self.rank.or(own.rank).or(Some(0)),
            job: self.job.or(own.job),
            node: self.node.or(own.node),
            ..self
        }
    }

    /// The node's name in Slurm, or else the host's.
    pub fn host(&self) -> String {
        let own = || Some(nix::unistd::gethostname().ok()?.to_string_lossy().into());
        self.node.clone().or_else(own).unwrap_or_default()
    }

    /// Like [`Self::expand`], for a name that need not be text.
    pub fn expand_path(&self, pattern: &Path) -> Result<PathBuf, PlacementError> {
        let mut name = Vec::new();
        for chunk in pattern.as_os_str().as_bytes().utf8_chunks() {
            name.extend([self.expand(chunk.valid())?.as_bytes(), chunk.invalid()].concat());
        }
        Ok(OsString::from_vec(name).into())
    }

    /// Replaces `%r`, `%h`, `%j`, `%p` and `%%`. Any other `%` stays, as in an IPv6 zone.
    pub fn expand(&self, pattern: &str) -> Result<String, PlacementError> {
        let mut name = String::new();
        let mut letters = pattern.chars().peekable();
        while let Some(letter) = letters.next() {
            match letters.next_if(|next| letter == '%' && "rhjp%".contains(*next)) {
                Some('r') => name += &self.rank.ok_or(PlacementError::NoRank)?.to_string(),
                Some('j') => name += &self.job.ok_or(PlacementError::NoJob)?.to_string(),
                Some('h') => name += &self.host().replace('/', "_"),
                Some('p') => name += &self.pid.to_string(),
                _ => name.push(letter),
            }
        }
        Ok(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn placed(environment: &str) -> Placement {
        Placement::parse(
            Pid(77),
            &Environment::parse(environment.replace(' ', "\0").as_bytes()),
        )
    }

    #[test]
    fn a_launchers_rank_comes_before_its_daemons_and_a_batch_script_has_none() {
        let rank = |environment| placed(environment).rank;
        assert_eq!(rank("SLURM_PROCID=1 SLURM_STEP_ID=0 PMI_RANK=9"), Some(9));
        assert_eq!(rank("SLURM_PROCID=1 SLURM_STEP_ID=0 PMI_RANKS=9"), Some(1));
        assert_eq!(
            rank("SLURM_PROCID=1 SLURM_STEP_ID=0 RANK=9 LOCAL_RANK=1"),
            Some(9)
        );
        assert_eq!(rank("SLURM_PROCID=1 SLURM_STEP_ID=0 RANK=0"), Some(1));
        assert_eq!(rank("RANK=4"), Some(4));
        assert_eq!(rank("SLURM_PROCID=0 SLURM_JOB_ID=5"), None);
        assert_eq!(rank("SLURM_PROCID=0 SLURM_STEP_ID=4294967290"), None);
    }

    #[test]
    fn names_are_expanded_once() {
        let placement = placed("PMIX_RANK=3 SLURM_JOB_ID=12 SLURMD_NODENAME=../%r");
        let name = placement.expand("%j.%r.%h.%p.%%r.%eth0.%");
        assert_eq!(name.unwrap(), "12.3..._%r.77.%r.%eth0.%");
        assert_eq!(placed("").expand("%r"), Err(PlacementError::NoRank));
        assert_eq!(placed("").expand("%j"), Err(PlacementError::NoJob));
    }
}
