//! Reaching files that the workload has arranged, and may be rearranging.
//!
//! The guest can open more through /proc than the workload can: its own memory and descriptors. So
//! every path is opened here, and all else is done by one name in a folder that is already open.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::ffi::{OsStrExt, OsStringExt},
    },
    path::{Component, Path, PathBuf},
    rc::Rc,
    sync::atomic::{AtomicU64, Ordering},
};

use rustix::{
    fs::{self, AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, Stat},
    io::Errno,
};

use super::invalid;

/// How deep a walk goes; each level keeps descriptors open.
pub const MAX_DEPTH: usize = 256;
const MAX_LINKS: usize = 40;

#[derive(Clone)]
pub struct Folder(Rc<OwnedFd>);

/// A name in a folder, which may not exist.
#[derive(Clone)]
pub struct Spot {
    pub folder: Folder,
    pub name: OsString,
}

/// What a file that is still being written will be. Its name says so, for those who watch the folder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Draft {
    New,
    Replacement,
}

impl Draft {
    pub fn named(name: &OsStr) -> Option<Self> {
        [Self::New, Self::Replacement].into_iter().find(|draft| name.as_bytes().starts_with(draft.prefix().as_bytes()))
    }

    fn prefix(self) -> &'static str {
        match self {
            Self::New => ".godel-upload-",
            Self::Replacement => ".godel-update-",
        }
    }
}

fn open(from: impl AsFd, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    let fd = match fs::openat2(from, path, flags | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_MAGICLINKS) {
        Err(Errno::LOOP) => return Err(invalid("it leads through /proc, or through too many symbolic links")),
        Err(Errno::NXIO) => return Err(not_regular()),
        opened => opened?,
    };
    let kernels = [libc::PROC_SUPER_MAGIC, libc::SYSFS_MAGIC, libc::CGROUP_SUPER_MAGIC, libc::CGROUP2_SUPER_MAGIC];
    if kernels.map(i128::from).contains(&fs::fstatfs(&fd)?.f_type.into()) {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "only a command can reach /proc and /sys"));
    }
    Ok(fd)
}

fn open_regular(from: impl AsFd, path: &Path, flags: OFlags) -> io::Result<File> {
    let file = open(from, path, flags | OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)?;
    require_regular(&fs::fstat(&file)?)?;
    Ok(file.into())
}

/// Follows links.
pub fn open_file(path: &Path) -> io::Result<File> {
    open_regular(CWD, path, OFlags::empty())
}

pub fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

pub fn require_regular(stat: &Stat) -> io::Result<()> {
    match kind(stat) {
        FileType::RegularFile => Ok(()),
        FileType::Directory => Err(Errno::ISDIR.into()),
        _ => Err(not_regular()),
    }
}

pub fn not_regular() -> io::Error {
    invalid("it is a pipe, a socket or a device, not a regular file")
}

/// Whether its spelling says that it is a folder.
pub fn names_folder(path: &Path) -> bool {
    let path = path.as_os_str().as_bytes();
    path.ends_with(b"/") || path.ends_with(b"/.") || path.ends_with(b"/..")
}

impl Folder {
    /// Follows links.
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::open_from(CWD, path, OFlags::PATH)
    }

    /// Like `mkdir -p`.
    pub fn make(path: &Path) -> io::Result<Self> {
        path.components().try_fold(Self::open(Path::new("."))?, |folder, part| {
            let spot = folder.spot(part.as_os_str());
            if matches!(part, Component::Normal(_)) && spot.stat_if_any()?.is_none() {
                spot.make_folder()?;
            }
            Self::open_from(&folder, part.as_ref(), OFlags::PATH)
        })
    }

    fn open_from(from: impl AsFd, path: &Path, flags: OFlags) -> io::Result<Self> {
        Ok(Self(Rc::new(open(from, path, flags | OFlags::DIRECTORY)?)))
    }

    /// A path to this very folder, for the system calls that take no descriptor.
    pub fn handle(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    pub fn spot(&self, name: impl Into<OsString>) -> Spot {
        Spot { folder: self.clone(), name: name.into() }
    }

    /// In no particular order.
    pub fn spots(&self) -> io::Result<impl Iterator<Item = io::Result<Spot>>> {
        let entries = fs::Dir::new(open(self, Path::new("."), OFlags::RDONLY)?)?;
        let spots = entries.map(|entry| Ok(self.spot(OsStr::from_bytes(entry?.file_name().to_bytes()))));
        Ok(spots.filter(|spot| !spot.as_ref().is_ok_and(|spot| spot.name == "." || spot.name == "..")))
    }
}

impl AsFd for Folder {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Spot {
    /// Links are followed up to the last name.
    pub fn find(path: &Path) -> io::Result<Self> {
        Self::reach(path, Folder::open)
    }

    pub fn make_way(path: &Path) -> io::Result<Self> {
        Self::reach(path, Folder::make)
    }

    fn reach(path: &Path, folder: impl Fn(&Path) -> io::Result<Folder>) -> io::Result<Self> {
        match path.parent().zip(path.file_name()) {
            Some((parent, name)) => Ok(folder(parent)?.spot(name)),
            None => Ok(folder(path)?.spot(".")),
        }
    }

    /// Where the links that begin here end.
    pub fn followed(mut self) -> io::Result<Self> {
        for _ in 0..MAX_LINKS {
            if self.stat_if_any()?.is_none_or(|stat| kind(&stat) != FileType::Symlink) {
                return Ok(self);
            }
            self = Self::reach(&self.link_target()?, |path| Folder::open_from(&self.folder, path, OFlags::PATH))?;
        }
        Err(invalid("it leads through too many symbolic links"))
    }

    pub fn stat(&self) -> io::Result<Stat> {
        Ok(fs::statat(&self.folder, &self.name, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    pub fn stat_if_any(&self) -> io::Result<Option<Stat>> {
        match self.stat() {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            stat => stat.map(Some),
        }
    }

    pub fn link_target(&self) -> io::Result<PathBuf> {
        Ok(OsString::from_vec(fs::readlinkat(&self.folder, &self.name, [])?.into_bytes()).into())
    }

    /// Not through a link.
    pub fn open_file(&self) -> io::Result<File> {
        open_regular(&self.folder, self.name.as_ref(), OFlags::NOFOLLOW)
    }

    /// Not through a link.
    pub fn open_folder(&self) -> io::Result<Folder> {
        Folder::open_from(&self.folder, self.name.as_ref(), OFlags::RDONLY | OFlags::NOFOLLOW)
    }

    /// False if something is there already.
    pub fn make_folder(&self) -> io::Result<bool> {
        match fs::mkdirat(&self.folder, &self.name, Mode::from(0o777)) {
            Err(Errno::EXIST) => Ok(false),
            made => Ok(made.map(|()| true)?),
        }
    }

    pub fn move_to(&self, other: &Self) -> io::Result<()> {
        Ok(fs::renameat(&self.folder, &self.name, &other.folder, &other.name)?)
    }

    /// Makes something under another name, and puts it here only once it is whole.
    pub fn replace(&self, make: impl FnOnce(&Self) -> io::Result<()>) -> io::Result<()> {
        static DRAFTS: AtomicU64 = AtomicU64::new(0);
        let prefix = if self.stat().is_ok() { Draft::Replacement } else { Draft::New }.prefix();
        let draft = loop {
            let draft = self.folder.spot(format!("{prefix}{}", DRAFTS.fetch_add(1, Ordering::Relaxed)));
            if draft.stat_if_any()?.is_none() {
                break draft;
            }
        };
        let replaced = make(&draft).and_then(|()| draft.move_to(self));
        // It also stays when it is moved onto a hard link to itself.
        let _ = fs::unlinkat(&draft.folder, &draft.name, AtFlags::empty());
        replaced
    }

    pub fn create(&self, mode: Mode) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        Ok(fs::openat(&self.folder, &self.name, flags, mode)?.into())
    }
}
