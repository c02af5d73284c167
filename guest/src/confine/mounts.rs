//! The file system that a confined workload sees.

use std::{
    env,
    ffi::{CStr, CString},
    fs::{self, File},
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::symlink,
    },
    path::{Path, PathBuf},
};

use rustix::{
    fs::CWD,
    mount::{MountAttrFlags, MountFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags, move_mount, open_tree, unmount},
    process::pivot_root,
};

use super::{
    Failure, Plan, checked,
    files::{FILES, HOME, TMP},
    namespaces::Identity,
    plan::Step,
};

/// Where the new root is put together, once the folders that it covers have been taken hold of.
const STAGE: &str = FILES;

const SYSTEM: [&str; 10] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc", "/opt", "/nix/store"];
const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

const INERT: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);
const READ_ONLY: MountAttrFlags = INERT.union(MountAttrFlags::MOUNT_ATTR_RDONLY);
pub const PLAIN: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

/// Puts the new root together on the stage, moves into it and lets go of the host's.
pub fn enter_new_root(plan: &Plan, identity: Identity) -> Result<(), Failure> {
    let private = |folder| clone_tree(folder, INERT).confining("bind the agent's folders");
    let private = [(private(HOME)?, "/home/user"), (private(TMP)?, "/tmp")];
    mount_new("tmpfs", "/", PLAIN, c"mode=755").confining("mount a root folder")?;
    for folder in SYSTEM {
        share(Path::new(folder), &plan.hidden).confining(format_args!("share {folder}"))?;
    }
    name_the_user(&plan.agent, identity).confining("write the sandbox's files in /etc")?;
    populate_dev(plan.limits.memory_bytes).confining("make /dev")?;
    mount_new("proc", "/proc", PLAIN | MountFlags::NOEXEC, c"").confining("mount /proc")?;
    for (tree, inside) in private {
        let bound = fs::create_dir_all(staged(inside)).and_then(|()| attach(&tree, inside));
        bound.confining(format_args!("mount {inside}"))?;
    }
    let pivot = || {
        restrict(&File::open(STAGE)?.into(), READ_ONLY, 0)?;
        env::set_current_dir(STAGE)?;
        pivot_root(".", ".")?;
        unmount(".", UnmountFlags::DETACH)?;
        env::set_current_dir("/")
    };
    pivot().confining("change the root folder")
}

/// A handle on `folder` from which `..` leads nowhere.
pub fn detached(folder: &str) -> io::Result<OwnedFd> {
    Ok(open_tree(CWD, folder, OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC)?)
}

fn staged(inside: impl AsRef<Path>) -> PathBuf {
    let inside = inside.as_ref();
    Path::new(STAGE).join(inside.strip_prefix("/").unwrap_or(inside))
}

fn share(folder: &Path, hidden: &[PathBuf]) -> io::Result<()> {
    let Ok(metadata) = fs::symlink_metadata(folder) else { return Ok(()) };
    let real = if metadata.is_symlink() { fs::canonicalize(folder) } else { Ok(folder.into()) };
    let Ok(real) = real else { return Ok(()) };
    if metadata.is_symlink() && SYSTEM.iter().any(|system| real.starts_with(system)) {
        return symlink(real, staged(folder));
    }
    fs::create_dir_all(staged(folder))?;
    bind(&real, folder, READ_ONLY)?;
    for rest in hidden.iter().filter_map(|secret| secret.strip_prefix(&real).ok()) {
        let secret = folder.join(rest);
        // What cannot be reached from here, because of a mode or an earlier cover, is hidden already.
        if staged(&secret).exists() {
            rustix::mount::mount("tmpfs", staged(secret), "tmpfs", PLAIN | MountFlags::RDONLY, c"mode=755")?;
        }
    }
    Ok(())
}

fn name_the_user(hostname: &str, Identity { uid, gid, .. }: Identity) -> io::Result<()> {
    let passwd = format!(
        "root:x:0:0:root:/root:/bin/sh\nuser:x:{uid}:{gid}:user:/home/user:{shell}\n\
         nobody:x:65534:65534::/:/bin/false\n",
        shell = if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" },
    );
    let files = [
        ("/etc/passwd", passwd),
        ("/etc/group", format!("root:x:0:\nuser:x:{gid}:\nnogroup:x:65534:\n")),
        ("/etc/hosts", format!("127.0.0.1 localhost\n127.0.1.1 {hostname}\n::1 localhost ip6-localhost\n")),
        ("/etc/hostname", format!("{hostname}\n")),
    ];
    let originals = staged("/.etc");
    fs::create_dir(&originals)?;
    // The host's /etc is read-only, so a file that it lacks has nowhere to be mounted.
    for (inside, text) in files.iter().filter(|(inside, _)| staged(inside).symlink_metadata().is_ok()) {
        let original = originals.join(inside.trim_start_matches("/etc/"));
        fs::write(&original, text)?;
        bind(original, inside, READ_ONLY)?;
    }
    Ok(())
}

fn populate_dev(memory_bytes: u64) -> io::Result<()> {
    fs::create_dir(staged("/dev"))?;
    for device in DEVICES.into_iter().filter(|device| Path::new(device).exists()) {
        File::create(staged(device))?;
        bind(device, device, MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_RDONLY)?;
    }
    for (link, target) in DEVICE_LINKS {
        symlink(target, staged(link))?;
    }
    // All sandboxes draw on one pool of terminals.
    mount_new("devpts", "/dev/pts", MountFlags::NOSUID | MountFlags::NOEXEC, c"ptmxmode=666,mode=620,max=128")?;
    mount_new("tmpfs", "/dev/shm", PLAIN, &CString::new(format!("mode=1777,size={memory_bytes}"))?)
}

fn mount_new(kind: &str, inside: &str, flags: MountFlags, options: &CStr) -> io::Result<()> {
    fs::create_dir_all(staged(inside))?;
    Ok(rustix::mount::mount(kind, staged(inside), kind, flags, options)?)
}

fn bind(source: impl AsRef<Path>, inside: impl AsRef<Path>, restrictions: MountAttrFlags) -> io::Result<()> {
    attach(&clone_tree(source, restrictions)?, inside)
}

/// Takes `source` with all that is mounted beneath it.
fn clone_tree(source: impl AsRef<Path>, restrictions: MountAttrFlags) -> io::Result<OwnedFd> {
    let whole = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
    let tree = open_tree(CWD, source.as_ref(), whole)?;
    restrict(&tree, restrictions, libc::AT_RECURSIVE).map(|()| tree)
}

/// A link at the target is covered, not followed.
fn attach(tree: &OwnedFd, inside: impl AsRef<Path>) -> io::Result<()> {
    Ok(move_mount(tree, "", CWD, staged(inside), MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

fn restrict(mount: &OwnedFd, restrictions: MountAttrFlags, flags: libc::c_int) -> io::Result<()> {
    let change = libc::mount_attr { attr_set: restrictions.bits().into(), attr_clr: 0, propagation: 0, userns_fd: 0 };
    let (fd, flags, size) = (mount.as_raw_fd(), flags | libc::AT_EMPTY_PATH, size_of_val(&change));
    // SAFETY: the path and `change` outlive the call, and `size` is that of `change`.
    checked(unsafe { libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, &change, size) }).map(drop)
}
