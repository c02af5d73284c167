//! What the host shows of an installation, whatever Godel says: processes, cgroups, mounts, devices.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rustix::process::{Pid, Signal, geteuid, kill_process};

pub fn is_root() -> bool {
    geteuid().is_root()
}

#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    pub pid: Pid,
    /// As `ps -o comm` shows it.
    pub name: String,
    parent: Option<Pid>,
}

impl Process {
    /// `None` once it has died, even if nobody has reaped it.
    pub fn with(pid: Pid) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let mut fields = rest.split(' ');
        let (state, parent) = (fields.next()?, Pid::from_raw(fields.next()?.parse().ok()?));
        (state != "Z").then(|| Self { pid, name: name.into(), parent })
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid, signal).ok();
    }

    pub fn has_argument(&self, word: &str) -> bool {
        self.read("cmdline").split('\0').any(|argument| argument == word)
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        self.read("environ").split('\0').find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.into()))
    }

    pub fn cwd(&self) -> PathBuf {
        fs::read_link(format!("/proc/{}/cwd", self.pid)).unwrap_or_default()
    }

    /// A number from its `status` file, such as `VmHWM`.
    pub fn status(&self, field: &str) -> Option<u64> {
        let status = self.read("status");
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
        value.split_whitespace().next()?.parse().ok()
    }

    fn read(&self, file: &str) -> String {
        String::from_utf8_lossy(&fs::read(format!("/proc/{}/{file}", self.pid)).unwrap_or_default()).into()
    }
}

/// The processes that `is_wanted` picks, and their descendants.
pub fn processes(is_wanted: impl Fn(&Process) -> bool) -> Vec<Process> {
    let pid = |entry: PathBuf| Pid::from_raw(entry.file_name()?.to_str()?.parse().ok()?);
    let all = entries(Path::new("/proc")).filter_map(pid).filter_map(Process::with);
    let (mut found, mut others): (Vec<_>, Vec<_>) = all.partition(is_wanted);
    let mut next = 0;
    while let Some(parent) = found.get(next).map(|process| process.pid) {
        found.extend(others.extract_if(.., |process| process.parent == Some(parent)));
        next += 1;
    }
    found
}

/// What runs in an agent, wherever in the process tree it has got to.
pub fn workload(agent: &str) -> Vec<Process> {
    processes(|process| process.variable("GODEL_AGENT").is_some_and(|id| id == agent))
}

/// All that lies beneath `folder`, each folder after its contents. Links are not followed.
pub fn tree(folder: &Path) -> Vec<PathBuf> {
    let with_contents = |path: PathBuf| if is_folder(&path) { [tree(&path), vec![path]].concat() } else { vec![path] };
    entries(folder).flat_map(with_contents).collect()
}

/// The cgroups called `name` and those in them, each after its children.
pub(super) fn cgroups(name: &str) -> Vec<PathBuf> {
    fn search(folder: &Path, name: &str, is_inside: bool, found: &mut Vec<PathBuf>) {
        for cgroup in entries(folder).filter(|path| is_folder(path)) {
            let is_inside = is_inside || cgroup.ends_with(name);
            search(&cgroup, name, is_inside, found);
            found.extend(is_inside.then_some(cgroup));
        }
    }
    let mut found = Vec::new();
    search(Path::new("/sys/fs/cgroup"), name, false, &mut found);
    found
}

pub(super) fn mounts_under(folder: &Path) -> Vec<PathBuf> {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
    let places = mounts.lines().rev().filter_map(|line| line.split(' ').nth(1)).map(PathBuf::from);
    places.filter(|place| place.starts_with(folder)).collect()
}

/// The loop devices whose file's path contains `part`.
pub fn loop_devices(part: &str) -> Vec<PathBuf> {
    let is_match =
        |device: &PathBuf| fs::read_to_string(device.join("loop/backing_file")).is_ok_and(|it| it.contains(part));
    entries(Path::new("/sys/block")).filter(is_match).collect()
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
}
