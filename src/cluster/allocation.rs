//! What Slurm has given a job: its parts, their nodes, and the GPUs on each.

use std::collections::{HashMap, HashSet};
use std::str::FromStr;

use super::slurm::output_of;

/// A job as Slurm's commands name it: `12`, an array's `12_3`, a heterogeneous job's part `12+1`,
/// or any of those with a step, as `12.0`.
#[derive(Clone, Debug)]
pub struct JobName {
    job: String,
    pub(super) step: Option<u32>,
}

impl FromStr for JobName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected a job's number, as in 12, 12_3 or, with a step, 12.0";
        let (job, step) = match text.split_once('.') {
            Some((job, step)) => (job, Some(step.parse().map_err(|_| EXPECTED)?)),
            None => (text, None),
        };
        let is_number = |part: &str| !part.starts_with('+') && part.parse::<u32>().is_ok();
        let is_job = job.splitn(2, ['_', '+']).all(is_number);
        let job = job.into();
        is_job.then_some(Self { job, step }).ok_or(EXPECTED)
    }
}

/// A node, and the share of it that a step must ask for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub node: String,
    /// The job's number, and in a heterogeneous job the part that has the node.
    pub job: u32,
    pub part: Option<u32>,
    pub gpus: u32,
}

/// The numbers of a running job's parts, and each of its nodes once.
pub fn find(name: &JobName) -> Result<(Vec<u32>, Vec<Site>), String> {
    let job = &name.job;
    // squeue passes over a part's number.
    let (whole, part) = job
        .split_once('+')
        .map_or((&job[..], None), |(whole, _)| (whole, Some(job)));
    let arguments = ["--noheader", "--format=%i %A %T %N", "--jobs", whole];
    let rows = output_of("squeue", &arguments).map_err(|cause| format!("job {job}: {cause}"))?;
    let rows = rows
        .lines()
        .map(|row| Vec::from_iter(row.split_whitespace()));
    let rows = Vec::from_iter(
        rows.filter(|row| !row.is_empty() && part.is_none_or(|part| row[0] == part)),
    );
    match &rows[..] {
        [] => return Err(format!("job {job} is not running")),
        [first, _, ..] if !first[0].contains('+') => {
            return Err(format!(
                "job {job} is an array: name one of its jobs, as in {}",
                first[0]
            ));
        }
        _ => {}
    }
    let (mut ids, mut sites) = (Vec::new(), Vec::<Site>::new());
    for row in rows {
        let [shown, id, "RUNNING", list] = row[..] else {
            return Err(format!(
                "job {job} is not running, but {}",
                row.get(2..).unwrap_or_default().join(" ")
            ));
        };
        let id = id
            .parse()
            .map_err(|_| format!("squeue gave {id:?} for a job"))?;
        ids.push(id);
        let numbers = shown
            .split_once('+')
            .and_then(|(first, part)| first.parse().ok().zip(part.parse().ok()));
        let (job, part) = numbers.map_or((id, None), |(first, part)| (first, Some(part)));
        // The ranks of a step across parts all have the first one's number.
        ids.extend((!ids.contains(&job)).then_some(job));
        sites.extend(
            gpus_by_node(id, list)?
                .into_iter()
                .map(|(node, gpus)| Site {
                    node,
                    job,
                    part,
                    gpus,
                }),
        );
    }
    let mut seen = HashSet::new();
    sites.retain(|site| seen.insert(site.node.clone()));
    Ok((ids, sites))
}

fn gpus_by_node(job: u32, list: &str) -> Result<Vec<(String, u32)>, String> {
    let expand = |list: &str| output_of("scontrol", &["show", "hostnames", list]);
    let details = output_of("scontrol", &["--details", "show", "job", &job.to_string()])?;
    let mut counts = HashMap::new();
    for (nodes, count) in gpus_of(job, &details) {
        counts.extend(expand(nodes)?.lines().map(|node| (node.to_owned(), count)));
    }
    let site = |node: &str| (node.into(), counts.get(node).copied().unwrap_or(0));
    Ok(expand(list)?.lines().map(site).collect())
}

/// Each list of nodes that has GPUs, from lines such as `Nodes=a[1-2] … GRES=gpu:mi250:4(IDX:0-3)`.
fn gpus_of(job: u32, details: &str) -> Vec<(&str, u32)> {
    let own = details
        .split("\n\n")
        .filter(|part| part.starts_with(&format!("JobId={job} ")));
    let counts = own.flat_map(str::lines).filter_map(|line| {
        let nodes = line
            .trim_start()
            .strip_prefix("Nodes=")?
            .split(' ')
            .next()?;
        let resources = line.split_once(" GRES=")?.1.split(',');
        let counts = resources.filter_map(|it| {
            it.strip_prefix("gpu:")?
                .split('(')
                .next()?
                .rsplit(':')
                .next()?
                .parse::<u32>()
                .ok()
        });
        Some((nodes, counts.fold(0, u32::saturating_add)))
    });
    counts.filter(|(_, count)| *count > 0).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpus_of_every_type_are_counted_for_the_part_that_is_asked_for() {
        let details = "JobId=7 HetJobId=7\n     Nodes=a[1-2] CPU_IDs=0 Mem=0 GRES=gpu:mi250:3(IDX:0,2-3),gpu:mi300:1(IDX:4),nic:2\n\
            \x20    Nodes=b CPU_IDs=0 Mem=0 GRES=\n\nJobId=8 HetJobId=7\n     Nodes=c CPU_IDs=0 Mem=0 GRES=gpu:2(IDX:0-1)\n";
        assert_eq!(gpus_of(7, details), [("a[1-2]", 4)]);
        assert_eq!(gpus_of(8, details), [("c", 2)]);
    }
}
