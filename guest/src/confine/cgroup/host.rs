//! Finding where on this host we may make cgroups.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::fs::{Access, access, getxattr};

use super::{Cgroup, Cgroups, Role, Version, enable, members, write};
use crate::confine::{tolerate, wait_until};

/// Where the processes of a v2 cgroup go, so that it may have limited children.
const LEAF: &str = "godel-node";

impl Cgroups {
    /// The cgroups beneath which this process may make its own: none, on many hosts.
    pub fn of_this_host() -> Self {
        let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        Self::find(&read("/proc/self/cgroup"), &read("/proc/self/mountinfo"))
    }

    fn find(memberships: &str, mounts: &str) -> Self {
        let mut found = Vec::new();
        let mut wanted = Role::ALL.to_vec();
        let mut unified = None;
        for line in memberships.lines() {
            let Some((controllers, path)) = line.split_once(':').and_then(|(_, rest)| rest.split_once(':')) else {
                continue;
            };
            let Some((top, own)) = locate(controllers, Path::new(path), mounts) else { continue };
            if controllers.is_empty() {
                unified = Some((top, own));
            } else if is_ours(&own) {
                let is_here = |role: &mut Role| controllers.split(',').any(|name| name == role.controller());
                found.push(Cgroup { path: own, version: Version::V1, roles: wanted.extract_if(.., is_here).collect() });
            }
        }
        found.extend(unified.filter(|_| !wanted.is_empty()).and_then(|(top, own)| v2_base(&top, &own, &wanted)));
        found.retain(|cgroup| !cgroup.roles.is_empty());
        Self(found)
    }
}

/// Where the hierarchy with these controllers is mounted, and where `path` is in it.
fn locate(controllers: &str, path: &Path, mounts: &str) -> Option<(PathBuf, PathBuf)> {
    mounts.lines().rev().find_map(|line| {
        let (place, source) = line.split_once(" - ")?;
        let is_match = match source.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => controllers.is_empty(),
            ["cgroup", _, options] => controllers.split(',').all(|name| options.split(',').any(|given| given == name)),
            _ => false,
        };
        let mut place = place.split(' ').skip(3);
        let (root, top) = (place.next()?, Path::new(place.next()?));
        // A cgroup outside our cgroup namespace is named with `..`, and is out of reach.
        let rest = path.strip_prefix(root).ok().filter(|rest| is_match && !rest.starts_with(".."))?;
        Some((top.into(), top.components().chain(rest.components()).collect()))
    })
}

/// A v2 cgroup with processes in it cannot pass controllers on. So either ours steps aside, or the
/// nearest ancestor that we may write serves: under systemd, the slice that we run in.
fn v2_base(top: &Path, own: &Path, wanted: &[Role]) -> Option<Cgroup> {
    let has_controllers = wanted.iter().any(|role| role.is_v2_controller() && lists(own, "cgroup.controllers", *role));
    let is_delegated = own == top || is_marked_delegated(own) || !own.parent().is_some_and(is_ours);
    if has_controllers && is_delegated && is_ours(own) && !may_pass_controllers(own) {
        let _ = step_aside(own);
    }
    let mut writable = own.ancestors().take_while(|cgroup| cgroup.starts_with(top) && is_ours(cgroup));
    let nearest = writable.clone().next()?;
    let path = writable.find(|cgroup| has_controllers && may_pass_controllers(cgroup)).unwrap_or(nearest);
    let passes = |role: Role| {
        lists(path, "cgroup.subtree_control", role)
            || may_pass_controllers(path) && lists(path, "cgroup.controllers", role) && enable(path, role).is_ok()
    };
    let roles = wanted.iter().copied().filter(|role| !role.is_v2_controller() || passes(*role)).collect();
    Some(Cgroup { path: path.into(), version: Version::V2, roles })
}

/// Only the host's root cgroup, which has no type, may have processes as well.
fn may_pass_controllers(cgroup: &Path) -> bool {
    !cgroup.join("cgroup.type").exists() || members(cgroup).is_ok_and(|members| members.is_empty())
}

fn step_aside(cgroup: &Path) -> io::Result<()> {
    let leaf = cgroup.join(LEAF);
    tolerate(io::ErrorKind::AlreadyExists, fs::create_dir(&leaf))?;
    wait_until(Duration::from_millis(200), "the cgroup to empty", || {
        let members = members(cgroup)?;
        for pid in &members {
            let _ = write(&leaf, "cgroup.procs", &pid.to_string());
        }
        Ok(members.is_empty())
    })
}

fn is_ours(cgroup: &Path) -> bool {
    access(cgroup, Access::WRITE_OK).is_ok() && access(cgroup.join("cgroup.procs"), Access::WRITE_OK).is_ok()
}

/// systemd marks the cgroups of units with `Delegate=yes`.
fn is_marked_delegated(cgroup: &Path) -> bool {
    ["user.delegate", "trusted.delegate"].into_iter().any(|mark| getxattr(cgroup, mark, &mut [0u8; 8]).is_ok())
}

fn lists(cgroup: &Path, file: &str, role: Role) -> bool {
    fs::read_to_string(cgroup.join(file))
        .is_ok_and(|text| text.split_whitespace().any(|name| name == role.controller()))
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    /// Lays out cgroups as (path, processes, controllers passed on), each with memory and pids to offer.
    fn hierarchy(cgroups: &[(&str, &str, &str)]) -> TempDir {
        let top = tempfile::tempdir().unwrap();
        for (path, processes, passed) in cgroups {
            let cgroup = top.path().join(path);
            fs::create_dir_all(&cgroup).unwrap();
            let files =
                [("procs", *processes), ("subtree_control", passed), ("controllers", "memory pids"), ("type", "")];
            for (file, text) in files {
                fs::write(cgroup.join(format!("cgroup.{file}")), text).unwrap();
            }
        }
        top
    }

    fn find_v2(top: &TempDir, own: &str) -> Vec<Cgroup> {
        let mounts = format!("30 24 0:26 / {} rw shared:4 - cgroup2 cgroup2 rw,nsdelegate", top.path().display());
        Cgroups::find(&format!("0::{own}"), &mounts).0
    }

    #[test]
    fn a_terminal_under_systemd_uses_its_slice_and_only_the_controllers_given() {
        let top = hierarchy(&[("app.slice", "", "memory pids"), ("app.slice/terminal.scope", "7\n8\n", "")]);
        let roles = vec![Role::Memory, Role::Pids, Role::CpuTime, Role::Freezer];
        let expected = Cgroup { path: top.path().join("app.slice"), version: Version::V2, roles };
        assert_eq!(find_v2(&top, "/app.slice/terminal.scope"), [expected]);
        assert!(!top.path().join("app.slice/terminal.scope").join(LEAF).exists());
    }

    #[test]
    fn a_container_steps_aside_and_enables_nothing_while_processes_remain() {
        let top = hierarchy(&[("", "7\n", ""), (LEAF, "", "")]);
        let expected =
            Cgroup { path: top.path().into(), version: Version::V2, roles: vec![Role::CpuTime, Role::Freezer] };
        assert_eq!(find_v2(&top, "/"), [expected]);
        assert_eq!(fs::read_to_string(top.path().join(LEAF).join("cgroup.procs")).unwrap(), "7");
        assert_eq!(fs::read_to_string(top.path().join("cgroup.subtree_control")).unwrap(), "");
    }

    #[test]
    fn a_node_that_has_stepped_aside_enables_controllers_above_itself() {
        let top = hierarchy(&[("", "", ""), (LEAF, "7\n", "")]);
        let found = find_v2(&top, "/godel-node");
        assert_eq!((found[0].path.as_path(), &found[0].roles[..2]), (top.path(), &[Role::Memory, Role::Pids][..]));
        assert!(fs::read_to_string(top.path().join("cgroup.subtree_control")).unwrap().starts_with("+pids"));
    }

    #[test]
    fn v1_hierarchies_may_be_shared_and_mounted_from_below_their_root() {
        let top = hierarchy(&[("inner", "7\n", "")]);
        let mounts = format!("31 24 0:27 /docker/1f {} rw - cgroup cgroup rw,cpu,cpuacct", top.path().display());
        let found = Cgroups::find("4:memory:/docker/1f\n3:cpu,cpuacct:/docker/1f/inner\n0::/", &mounts);
        let roles = vec![Role::Cpu, Role::CpuTime];
        assert_eq!(found.0, [Cgroup { path: top.path().join("inner"), version: Version::V1, roles }]);
    }
}
