//! gfx1250's clusters: workgroups that are launched together, and have a barrier.

use std::collections::BTreeMap;

use wavestub_isa::TrapHandler;

use super::workgroup::Workgroup;

/// A workgroup's part in its cluster.
#[derive(Clone, Copy, Debug, Default)]
pub struct Membership {
    /// The cluster's place in the grid.
    pub cluster: [u32; 3],
    /// How many workgroups had signalled the cluster's barrier, when they were last counted.
    /// Each member's save area has this, and the first member's is restored.
    pub signals: u32,
    /// Its own signals since then.
    pub new_signals: u32,
}

/// The workgroup that is launched where `turn` would be without clusters: they go one by one.
pub fn in_launch_order(turn: [u32; 3], grid: [u32; 3], size: [u32; 3]) -> [u32; 3] {
    let [grid, turn, size] = [grid, turn, size].map(|it| it.map(u128::from));
    let split = |number: u128, [x, y, _]: [u128; 3]| [number % x, number / x % y, number / x / y];
    let number = turn[0] + grid[0] * (turn[1] + grid[1] * turn[2]);
    let members: u128 = size.iter().product();
    let cluster = split(
        number / members,
        std::array::from_fn(|axis| grid[axis] / size[axis]),
    );
    let within = split(number % members, size);
    std::array::from_fn(|axis| (cluster[axis] * size[axis] + within[axis]) as u32)
}

/// Counts the signals of each cluster of so many `members`, and lets its waves pass its barrier.
pub fn pass_barriers(groups: &mut [Workgroup], members: u32, handler: &TrapHandler) {
    let mut counts = BTreeMap::new();
    for own in groups.iter().map(|group| group.membership) {
        *counts.entry(own.cluster).or_insert(own.signals) += own.new_signals;
    }
    for group in groups.iter_mut().filter(|group| group.saved_at.is_none()) {
        let count = counts[&group.membership.cluster];
        let completes = count >= members;
        group.membership.signals = if completes { 0 } else { count };
        group.membership.new_signals = 0;
        group.pass_cluster_barrier(completes, handler);
    }
}
