//! Finding a process's cgroups. They are ordinary folders here.
#![cfg(target_os = "linux")]

use std::fs;

use tenure_os::cgroup::{self, Cgroup};

const V2: &str = "30 24 0:26 ROOT TOP/unified rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";
const V1: &str = "31 24 0:27 ROOT TOP/memory\\040v1 rw - cgroup cgroup rw,cpu,memory\n";
const OTHERS: &[u8] =
    b"22 1 8:1 / /caf\xe9 rw - ext4 /dev/sda rw\n32 24 0:28 / /pids rw - cgroup cgroup rw,pids\n";

#[test]
fn each_mounted_ancestor_is_found() {
    let top = tempfile::tempdir().unwrap();
    for folder in ["unified/pod/job", "memory v1/a:b"] {
        fs::create_dir_all(top.path().join(folder)).unwrap();
    }
    let both = &[V1, V2].concat();
    let cases: [(_, &str, _, &[_]); _] = [
        ("0::/pod/job", V2, "/", &[("unified/pod/job", 2), ("unified/pod", 2), ("unified", 2)]),
        ("0::/", V2, "/", &[("unified", 2)]),
        ("0::/../outside", V2, "/", &[("unified", 2)]),
        ("0::/docker/abc/pod", V2, "/docker/abc", &[("unified/pod", 2), ("unified", 2)]),
        ("5:pids:/x\n4:cpu,memory:/docker/abc", V1, "/docker/abc", &[("memory v1", 1)]),
        ("4:cpu,memory:/known/to/the/host", V1, "/", &[("memory v1", 1)]),
        ("4:cpu,memory:/a:b\n0::/", both, "/", &[("memory v1/a:b", 1), ("memory v1", 1), ("unified", 2)]),
        ("0::/pod", "", "/", &[]),
        ("", both, "/", &[]),
    ];
    for (groups, mounts, root, expected) in cases {
        let mounts = mounts.replace("ROOT", root).replace("TOP", top.path().to_str().unwrap());
        fs::write(top.path().join("cgroup"), groups).unwrap();
        fs::write(top.path().join("mountinfo"), [OTHERS, mounts.as_bytes()].concat()).unwrap();
        let expected =
            expected.iter().map(|&(folder, version)| Cgroup { folder: top.path().join(folder), version });
        assert_eq!(cgroup::find(top.path()), expected.collect::<Vec<_>>(), "{groups}");
    }
}
