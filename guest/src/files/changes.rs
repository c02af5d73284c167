//! What has changed in a folder, as inotify tells it. All of it is for a job's thread.

use std::{
    collections::HashMap,
    ffi::OsStr,
    io,
    mem::{self, MaybeUninit},
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
};

use rustix::{
    fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags},
    io::Errno,
};

use super::{
    invalid,
    manage::found,
    spot::{Draft, Folder, Spot},
};
use crate::wire::{Change, ChangeType, WatchRequest};

const MAX_FOLDERS: usize = 20_000;
const MAX_PATH_BYTES: usize = 1024;
/// About 20,000 changes without entries.
const MAX_WAITING_BYTES: usize = 2 << 20;
const MAX_READ_AT_ONCE: usize = 100_000;

const TYPES: [(ReadFlags, ChangeType); 5] = [
    (ReadFlags::CREATE.union(ReadFlags::MOVED_TO), ChangeType::Create),
    (ReadFlags::MODIFY, ChangeType::Write),
    (ReadFlags::DELETE.union(ReadFlags::DELETE_SELF), ChangeType::Remove),
    (ReadFlags::MOVED_FROM.union(ReadFlags::MOVE_SELF), ChangeType::Rename),
    (ReadFlags::ATTRIB, ChangeType::Chmod),
];

pub struct Changes {
    inotify: OwnedFd,
    root: PathBuf,
    /// What clients call the root.
    shown: PathBuf,
    request: WatchRequest,
    /// From the root, by watch descriptor.
    folders: HashMap<i32, PathBuf>,
    /// The last upload to leave its draft's name, and the cookie of that move.
    arriving: Option<(u32, Draft)>,
    waiting: Vec<Change>,
    waiting_bytes: usize,
    /// Changes were missed, so no more are reported.
    failure: Option<String>,
}

impl Changes {
    /// Also returns a descriptor that is readable when there is something to collect.
    pub fn watch(root: &Path, shown: &Path, request: WatchRequest) -> io::Result<(Self, OwnedFd)> {
        let folder = Folder::open(root)?;
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).map_err(explain)?;
        let (bell, root, shown) = (inotify.try_clone()?, root.into(), shown.into());
        let (folders, arriving, waiting, waiting_bytes, failure) = Default::default();
        let mut changes = Self { inotify, root, shown, request, folders, arriving, waiting, waiting_bytes, failure };
        changes.add(&folder, Path::new(""), false)?;
        Ok((changes, bell))
    }

    /// Takes in what the kernel has. False once that has failed.
    pub fn collect(&mut self) -> bool {
        if self.failure.is_none() {
            self.failure = self.read().err().map(|cause| cause.to_string());
        }
        self.failure.is_none()
    }

    /// A failure is reported after the changes that came before it.
    pub fn take(&mut self) -> io::Result<Vec<Change>> {
        self.collect();
        self.waiting_bytes = 0;
        match &self.failure {
            Some(failure) if self.waiting.is_empty() => Err(invalid(failure)),
            _ => Ok(mem::take(&mut self.waiting)),
        }
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    fn read(&mut self) -> io::Result<()> {
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let mut reader = inotify::Reader::new(self.inotify.try_clone()?, &mut buffer);
        // A flood must not keep the thread for good, even if none of it is reported.
        for _ in 0..MAX_READ_AT_ONCE {
            let event = match reader.next() {
                Err(Errno::AGAIN) => return Ok(()),
                event => event?,
            };
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
            self.note(event.wd(), event.events(), event.cookie(), name)?;
        }
        Err(overflow())
    }

    fn note(&mut self, descriptor: i32, flags: ReadFlags, cookie: u32, name: Option<&OsStr>) -> io::Result<()> {
        if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
            return Err(overflow());
        }
        if flags.contains(ReadFlags::IGNORED) {
            self.folders.remove(&descriptor);
        }
        let Some(folder) = self.folders.get(&descriptor) else { return Ok(()) };
        let Some(&(_, r#type)) = TYPES.iter().find(|(causes, _)| flags.intersects(*causes)) else { return Ok(()) };
        let path = match name {
            Some(name) => folder.join(name),
            None if folder.as_os_str().is_empty() => ".".into(),
            // Its parent reports it.
            None => return Ok(()),
        };
        // An upload is reported as the write that it stands for.
        if let Some(draft) = name.and_then(Draft::named) {
            self.arriving = flags.contains(ReadFlags::MOVED_FROM).then_some((cookie, draft)).or(self.arriving);
            return Ok(());
        }
        if let Some((_, draft)) = self.arriving.take_if(|(moved, _)| *moved == cookie) {
            if draft == Draft::New {
                self.report(&path, ChangeType::Create)?;
            }
            return self.report(&path, ChangeType::Write);
        }
        self.report(&path, r#type)?;
        match r#type {
            _ if !(self.request.recursive && flags.contains(ReadFlags::ISDIR)) => {}
            ChangeType::Create => {
                if let Ok(folder) = Spot::find(&self.root.join(&path)).and_then(|spot| spot.open_folder()) {
                    self.add(&folder, &path, flags.contains(ReadFlags::CREATE))?;
                }
            }
            ChangeType::Rename => self.forget(&path),
            _ => {}
        }
        Ok(())
    }

    /// What a new folder holds was made before it could be watched, and is reported now.
    fn add(&mut self, folder: &Folder, path: &Path, is_new: bool) -> io::Result<()> {
        if self.folders.len() == MAX_FOLDERS || path.as_os_str().len() > MAX_PATH_BYTES {
            return Err(invalid(format_args!("it has more than {MAX_FOLDERS} folders, or too deep; watch less of it")));
        }
        let wanted = TYPES.iter().map(|(causes, _)| WatchFlags::from_bits_retain(causes.bits())).collect();
        let descriptor = inotify::add_watch(&self.inotify, folder.handle(), wanted).map_err(explain)?;
        self.folders.insert(descriptor, path.into());
        if !self.request.recursive {
            return Ok(());
        }
        // It may be gone already.
        for spot in folder.spots().into_iter().flatten().map_while(Result::ok) {
            let path = path.join(&spot.name);
            if is_new && Draft::named(&spot.name).is_none() {
                self.report(&path, ChangeType::Create)?;
                if spot.open_file().and_then(|file| file.metadata()).is_ok_and(|file| file.len() > 0) {
                    self.report(&path, ChangeType::Write)?;
                }
            }
            if let Ok(inner) = spot.open_folder() {
                self.add(&inner, &path, is_new)?;
            }
        }
        Ok(())
    }

    fn forget(&mut self, moved: &Path) {
        for (descriptor, _) in self.folders.extract_if(|_, path| path.starts_with(moved)) {
            let _ = inotify::remove_watch(&self.inotify, descriptor);
        }
    }

    fn report(&mut self, path: &Path, r#type: ChangeType) -> io::Result<()> {
        if self.waiting_bytes > MAX_WAITING_BYTES {
            return Err(overflow());
        }
        let wants_entry = self.request.include_entry && !matches!(r#type, ChangeType::Remove | ChangeType::Rename);
        let look = || found(&Spot::find(&self.root.join(path))?, &self.shown.join(path));
        let entry = wants_entry.then(look).and_then(Result::ok).map(|found| Box::new(found.entry));
        let change = Change { name: path.display().to_string(), r#type, entry };
        self.waiting_bytes += serde_json::to_vec(&change)?.len() + size_of::<Change>();
        self.waiting.push(change);
        Ok(())
    }
}

fn overflow() -> io::Error {
    invalid("changes came faster than they were fetched, and some were missed; watch it anew")
}

fn explain(cause: Errno) -> io::Error {
    match cause {
        Errno::MFILE => io::Error::other("the host is out of watchers; raise its fs.inotify.max_user_instances"),
        Errno::NOSPC => io::Error::other("the host is out of watches; raise its fs.inotify.max_user_watches"),
        _ => cause.into(),
    }
}
