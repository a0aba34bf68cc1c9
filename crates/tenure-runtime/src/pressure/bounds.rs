//! The limits that the system puts on this process, and how much of each is in use.

use tenure_os::cgroup::{self, Cgroup, Usage};
use tenure_os::process::{self, Status};

pub struct Bound {
    /// Such as "the machine's memory".
    pub name: String,
    pub usage: Usage,
    /// Whether it counts this process's addresses, and not everyone's resident memory.
    pub is_on_addresses: bool,
}

/// Limits can change while a job runs, so all are read each time. `status` is this process's.
pub fn read(cgroups: &[Cgroup], status: &Status) -> Vec<Bound> {
    let on_memory = |name, usage| Bound { name, usage, is_on_addresses: false };
    let machine = cgroup::machine().map(|usage| on_memory("the machine's memory".to_owned(), usage));
    let most = machine.as_ref().map_or(u64::MAX, |machine| machine.usage.limit);
    let cgroups = cgroups
        .iter()
        .filter_map(|it| Some(on_memory(format!("the cgroup {}", it.folder.display()), it.usage(most)?)));
    let ulimits =
        process::address_limits().into_iter().zip([("ulimit -v", "VmSize"), ("ulimit -d", "VmData")]);
    let ulimits = ulimits.filter_map(|(limit, (name, key))| {
        let usage = Usage { limit: limit?, used: status.bytes(key)? };
        Some(Bound { name: name.to_owned(), usage, is_on_addresses: true })
    });
    cgroups.chain(ulimits).chain(machine).collect()
}
