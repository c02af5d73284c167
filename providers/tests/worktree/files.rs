//! An agent's files: kept, copied on write, and removed.

use std::{
    fs,
    os::unix::fs::{lchown, symlink},
    path::{Path, PathBuf},
    process::Command,
};

use godel_providers::{Blueprint, Provider};

use super::rig::Rig;
use crate::skip;

fn checkout(rig: &Rig, parent: &Path) -> PathBuf {
    let top = parent.join("check,out:");
    fs::create_dir_all(top.join("src")).unwrap();
    for file in ["src/edited", "src/deleted", "kept"] {
        fs::write(top.join(file), "lent\n").unwrap();
    }
    symlink("kept", top.join("link")).unwrap();
    let (uid, gid) = rig.provider.checkout_owner(rig.isolation).unzip();
    for path in ["", "src", "src/edited", "src/deleted", "kept", "link"] {
        lchown(top.join(path), uid, gid).unwrap();
    }
    top
}

pub fn files_outlast_incarnations_and_the_checkout_never_changes(rig: &Rig) {
    const SHOW: &str = "grep -R . | sort | xargs";
    const LENT: &str = "kept:lent link:lent src/deleted:lent src/edited:lent";
    let checkout = checkout(rig, &rig.settings.data_dir);
    let lend = || rig.start(Blueprint { checkout: Some(checkout.clone()), ..rig.blueprint() });
    let first = lend();
    assert_eq!(first.sh("test \"$PWD\" = \"$HOME/repo\" && readlink link"), "kept");
    first.sh("echo changed > src/edited; rm src/deleted; mv src lib; echo 1 > ~/a; echo 2 > \"${TMPDIR:-/tmp}/b\"");
    first.sh("sleep 300 & chmod 0 ~");

    let second = first.next_incarnation(|_| {});
    assert_eq!(first.workload(), []);
    assert!(rig.wait(rig.provider.find(&first.blueprint)).unwrap().is_none());
    assert_eq!(second.sh(SHOW), "kept:lent lib/edited:changed link:lent");
    assert_eq!(second.sh("cat ~/a \"${TMPDIR:-/tmp}/b\""), "1\n2");

    assert_eq!(lend().sh(SHOW), LENT);
    let on_host = Command::new("sh").args(["-c", SHOW]).current_dir(&checkout).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&on_host.stdout).trim(), LENT);
}

pub fn a_checkout_is_copied_where_an_overlay_is_refused(rig: &Rig) {
    // The kernel refuses a lower layer from procfs. This folder of it is small, and all may read it.
    let checkout = Path::new("/proc/sys/fs/inotify");
    if !checkout.exists() {
        return skip("there is no folder that an overlay would refuse");
    }
    let agent = rig.start(Blueprint { checkout: Some(checkout.into()), ..rig.blueprint() });
    agent.sh("! grep -q ' - overlay overlay .*upperdir=files' /proc/self/mountinfo && test -f max_user_watches");
    agent.sh("chmod u+w . && mv max_user_watches moved");
    agent.next_incarnation(|_| {}).sh("test -f moved && ! test -e max_user_watches");
}

pub fn removal_copes_with_whatever_was_left(rig: &Rig) {
    let bystander = checkout(rig, rig.scratch());
    let agent = rig.start(rig.blueprint());
    agent.python(&format!(
        "
import os
os.symlink({bystander:?}, 'link'); os.mkfifo('fifo'); open(b'\\xff\\n', 'w')
for mode in [0, 0o400, 0o100, 0o500]:
    os.makedirs(f'{{mode}}/inner'); open(f'{{mode}}/inner/file', 'wb').write(bytes(2**20)); os.chmod(str(mode), mode)
for _ in range(1100): os.mkdir('deep'); os.chdir('deep')"
    ));
    assert!(agent.usage().disk_bytes >= 1 << 20);
    assert_eq!(rig.wait(rig.provider.list()).unwrap(), std::slice::from_ref(&agent.blueprint.agent));
    for _ in 0..2 {
        rig.wait(rig.provider.remove(&agent.blueprint.agent)).unwrap();
        rig.wait(rig.provider.halt(&agent.blueprint.agent)).unwrap();
    }
    assert!(!agent.folder().exists());
    assert_eq!(fs::read_to_string(bystander.join("kept")).unwrap(), "lent\n");
}
