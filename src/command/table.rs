//! Aligned text, and the forms of its cells.

use std::fmt::Write;

/// The most runs of numbers that are spelled out in a cell: enough for any set of lanes.
const MOST_RUNS: usize = 32;

/// Rows of cells, each column as wide as its widest cell.
pub fn aligned(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        let cells = rows.iter().filter_map(|row| row.get(column));
        cells.map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let mut text = String::new();
    for row in rows {
        let mut line = String::new();
        for (cell, &width) in row.iter().zip(&widths).filter(|(_, width)| **width > 0) {
            let _ = write!(line, "{:<width$}  ", cell.replace('\n', "?"));
        }
        text = text + line.trim_end() + "\n";
    }
    text
}

/// Rows under headings, or a sentence if there are none.
pub fn table<const N: usize>(
    what: &str,
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let all = [headings.map(String::from)].into_iter().chain(rows);
    match &all.map(Vec::from).collect::<Vec<_>>()[..] {
        [_] => format!("no {what}\n"),
        rows => aligned(rows),
    }
}

/// Numbers as `0-3,7`.
pub fn runs(numbers: impl IntoIterator<Item = u64>) -> String {
    let mut numbers = Vec::from_iter(numbers);
    numbers.sort_unstable();
    let mut runs = numbers.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let mut text = runs.by_ref().take(MOST_RUNS).collect::<Vec<_>>().join(",");
    if runs.next().is_some() {
        text.push_str(",...");
    }
    text
}

/// Coordinates as `(1,0,0)`.
pub fn triple([x, y, z]: [u32; 3]) -> String {
    format!("({x},{y},{z})")
}

/// The first and the last of some coordinates, as `(0,0,0)..(7,0,0)`.
pub fn span(places: impl Iterator<Item = [u32; 3]> + Clone) -> String {
    let order = |&[x, y, z]: &[u32; 3]| [z, y, x];
    match (places.clone().min_by_key(order), places.max_by_key(order)) {
        (Some(first), Some(last)) if first != last => {
            format!("{}..{}", triple(first), triple(last))
        }
        (first, _) => or_dash(first.map(triple)),
    }
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// The mark of the row that has the focus.
pub fn star(has_focus: bool) -> String {
    if has_focus { "*" } else { "" }.into()
}
