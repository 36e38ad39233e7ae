//! Which workgroups a budget is spent on.

use std::collections::BTreeSet;

/// The numbers of about `count` workgroups of a grid, in order, with x counting fastest.
///
/// Most overruns are at an edge, so the first, the last and the other corners come first, and half
/// of the rest lie on edges. Each comes with a neighbour, for the races between two.
pub fn choose(grid: [u32; 3], count: u64, seed: u64) -> Vec<u64> {
    let sides = grid.map(u64::from);
    let total = sides.into_iter().fold(1, u64::saturating_mul);
    if count >= total {
        return (0..total).collect();
    }
    let number = |[x, y, z]: [u64; 3]| {
        let row = z * sides[1] + y;
        row.saturating_mul(sides[0])
            .saturating_add(x)
            .min(total - 1)
    };
    let mut random = fastrand::Rng::with_seed(seed);
    let corner =
        |bits: u32| number([0, 1, 2].map(|it| u64::from(bits >> it & 1) * (sides[it] - 1)));
    let mut pair = || {
        let mut place = sides.map(|side| random.u64(..side));
        let long = Vec::from_iter((0..3).filter(|axis| sides[*axis] > 1));
        if let Some(&axis) = random.choice(&long).filter(|_| random.bool()) {
            place[axis] = u64::from(random.bool()) * (sides[axis] - 1);
        }
        let mut neighbour = place;
        if let Some(&axis) = random.choice(&long) {
            neighbour[axis] = place[axis].checked_sub(1).unwrap_or(1);
        }
        [number(place), number(neighbour)]
    };
    let first = [0, 7, 1, 2, 3, 4, 5, 6].map(corner).into_iter().chain([1]);
    let mut chosen = BTreeSet::new();
    // Near the whole grid, most draws are of workgroups that have been chosen already.
    let draws = std::iter::repeat_with(&mut pair)
        .flatten()
        .take(8 * count as usize);
    for number in first.chain(draws) {
        if chosen.len() as u64 >= count.max(2) {
            break;
        }
        chosen.insert(number);
    }
    chosen.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_has_the_ends_and_keeps_to_its_grid_and_its_size() {
        let mut random = fastrand::Rng::with_seed(3);
        for seed in 0..2000 {
            let grid = [40, 9, 3].map(|most| random.u32(1..most));
            let (total, count) = (u64::from(grid.iter().product::<u32>()), random.u64(..60));
            let chosen = choose(grid, count, seed);
            assert_eq!((chosen[0], chosen[chosen.len() - 1]), (0, total - 1));
            assert!(chosen.is_sorted_by(|a, b| a < b) && chosen.len() as u64 <= count.max(2));
            assert!(2 * chosen.len() as u64 >= count.min(total));
            assert_eq!(chosen, choose(grid, count, seed));
        }
        assert_eq!(choose([u32::MAX; 3], 20, 1).first(), Some(&0));
    }
}
