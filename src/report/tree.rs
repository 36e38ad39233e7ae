//! Merged ranks as text for people.

use std::fmt::{self, Display, Formatter};

use super::merge::{Branch, Merged, Step};
use super::outline::Spot;
use super::text::{Plain, counted};

/// The most ranges in a list of ranks, and the most sets of like ranks; JSON has them all.
const MOST_SHOWN: usize = 16;

/// Sorted ranks, as `rank 5` or `15 ranks (0-4,6-15)`.
pub(super) fn named(ranks: &[u32]) -> String {
    if let [rank] = ranks {
        return format!("rank {rank}");
    }
    let runs = ranks.chunk_by(|a, b| b.checked_sub(*a) == Some(1));
    let mut runs = runs.map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let mut shown: Vec<_> = runs.by_ref().take(MOST_SHOWN).collect();
    shown.extend(runs.next().map(|_| "...".into()));
    format!("{} ranks ({})", ranks.len(), shown.join(","))
}

impl Display for Merged {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for missing in &self.missing {
            f.write_str("Missing: ")?;
            if !missing.ranks.is_empty() {
                write!(f, "{} of ", named(&missing.ranks))?;
            }
            writeln!(
                f,
                "node {}: {}",
                Plain(&missing.node),
                Plain(&missing.cause)
            )?;
        }
        for (index, step) in self.steps.iter().enumerate() {
            if index > 0 || !self.missing.is_empty() {
                writeln!(f)?;
            }
            step.fmt(f)?;
        }
        Ok(())
    }
}

impl Display for Step {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.step {
            Some(step) => write!(f, "Step {step}: ")?,
            None => f.write_str("Job: ")?,
        }
        writeln!(
            f,
            "{} on {}",
            named(&self.ranks),
            counted(self.hosts.len(), "node")
        )?;
        f.write_str("\nAt the same source lines:\n")?;
        for ranks in self.alike.iter().take(MOST_SHOWN) {
            write!(f, "  {}", named(ranks))?;
            let has_all = |own: &[u32]| ranks.iter().all(|rank| own.binary_search(rank).is_ok());
            match self.hosts.iter().find(|(_, own)| has_all(own)) {
                Some((host, _)) => writeln!(f, " on {}", Plain(host))?,
                None => writeln!(f)?,
            }
        }
        if self.alike.len() > MOST_SHOWN {
            writeln!(
                f,
                "  and {}",
                counted(self.alike.len() - MOST_SHOWN, "more set")
            )?;
        }
        let trees = [
            ("Waves", "wave", &self.waves),
            ("Host threads", "thread", &self.threads),
        ];
        for (title, noun, branches) in trees {
            if !branches.is_empty() {
                writeln!(f, "\n{title}")?;
                draw(f, branches, noun, "")?;
            }
        }
        Ok(())
    }
}

fn draw(f: &mut Formatter<'_>, branches: &[Branch], noun: &str, margin: &str) -> fmt::Result {
    for (index, branch) in branches.iter().enumerate() {
        let is_last = index + 1 == branches.len();
        let (fork, stem) = if is_last {
            ("`- ", "   ")
        } else {
            ("+- ", "|  ")
        };
        let members = counted(branch.count as usize, noun);
        write!(f, "{margin}{fork}{}, {members}", named(&branch.ranks))?;
        match &branch.note {
            Some(note) => writeln!(f, ", {}", Plain(note))?,
            None => writeln!(f)?,
        }
        let margin = format!("{margin}{stem}");
        for frame in &branch.frames {
            writeln!(f, "{margin}{frame}")?;
        }
        draw(f, &branch.branches, noun, &margin)?;
    }
    Ok(())
}

impl Display for Spot {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Plain(self.function.as_deref().unwrap_or("??")).fmt(f)?;
        match (&self.file, self.line, &self.object) {
            (Some(file), Some(line), _) => write!(f, " at {}:{line}", Plain(file)),
            (.., Some(object)) => write!(f, " in {}", Plain(object)),
            _ => Ok(()),
        }
    }
}
