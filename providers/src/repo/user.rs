//! A user's repository: where it is, and in whose name git runs there.

use std::{
    ffi::CStr,
    fs, io,
    mem::MaybeUninit,
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use godel_events::Error;

use super::{
    files::{blocking, if_present},
    git::{Git, as_path},
};

#[derive(Clone)]
pub(super) struct UserRepo {
    pub git: Git,
    pub top: PathBuf,
    /// Holds this working tree's HEAD and index.
    pub own: PathBuf,
    /// Holds what all working trees of the repository share.
    pub common: PathBuf,
    pub owner: (u32, u32),
}

impl UserRepo {
    pub async fn containing(path: &Path) -> Result<Self, Error> {
        let path = path.to_owned();
        Self::open(&blocking("find the repository", move || Ok(find_top(&path))).await??).await
    }

    /// Root acts as the repository's owner, unless the owner cannot reach it.
    pub async fn open(top: &Path) -> Result<Self, Error> {
        let metadata = tokio::fs::metadata(top.join(".git")).await.map_err(|cause| {
            Error::invalid("repo", format_args!("{} is no longer a git repository: {cause}", top.display()))
        })?;
        let owner = (metadata.uid(), metadata.gid());
        if rustix::process::geteuid().is_root() && owner.0 != 0 {
            let home = blocking("look up the repository's owner", move || Ok(home_of(owner.0))).await?;
            if let Ok(repo) = Self::open_with(Git::as_owner(top, owner, home), top, owner).await {
                return Ok(repo);
            }
        }
        Self::open_with(Git::as_node(top), top, owner).await
    }

    async fn open_with(git: Git, top: &Path, owner: (u32, u32)) -> Result<Self, Error> {
        let folder = async |question| {
            let answer = git.call(question).look_up().await?.unwrap_or_default();
            Ok::<_, Error>(top.join(as_path(&answer)))
        };
        let (own, common) = tokio::try_join!(folder("rev-parse --git-dir"), folder("rev-parse --git-common-dir"))?;
        Ok(Self { git, top: top.into(), own, common, owner })
    }

    /// If not, git must run none of the programs that the repository's configuration names.
    pub fn runs_as_owner(&self) -> bool {
        self.git.ids().is_some() || rustix::process::geteuid().as_raw() == self.owner.0
    }

    /// Opens a file that the owner chose, without lending them the node's right to read.
    pub fn open_file(&self, path: &Path) -> io::Result<Option<fs::File>> {
        let opened = fs::OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path);
        let Some(file) = if_present(opened)? else { return Ok(None) };
        let metadata = file.metadata()?;
        let readable = self.git.ids().is_none() || metadata.uid() == self.owner.0 || metadata.mode() & 0o004 != 0;
        Ok((metadata.is_file() && readable).then_some(file))
    }

    /// Empty if there is no such file.
    pub fn read_file(&self, path: &Path) -> io::Result<Vec<u8>> {
        const MAX_BYTES: u64 = 16 << 20;
        let mut content = Vec::new();
        if let Some(file) = self.open_file(path)? {
            io::copy(&mut io::Read::take(file, MAX_BYTES), &mut content)?;
        }
        Ok(content)
    }

    /// Where git looks for the user's own ignore rules when no setting names a file.
    pub fn default_excludes(&self) -> Option<PathBuf> {
        let config = match self.git.ids() {
            Some((uid, _)) => home_of(uid)?.join(".config"),
            None => match std::env::var_os("XDG_CONFIG_HOME").filter(|folder| !folder.is_empty()) {
                Some(folder) => folder.into(),
                None => std::env::home_dir()?.join(".config"),
            },
        };
        Some(config.join("git/ignore"))
    }
}

fn find_top(path: &Path) -> Result<PathBuf, Error> {
    let refuse = |problem: &str| Error::invalid("repo", format_args!("{} {problem}", path.display()));
    let path = path.canonicalize().map_err(|cause| match cause.kind() {
        io::ErrorKind::NotFound => refuse("does not exist; name a folder in a git repository"),
        _ => refuse(&format!("cannot be opened: {cause}")),
    })?;
    for folder in path.ancestors() {
        let git = folder.join(".git");
        if git.is_file() || git.join("HEAD").is_file() {
            return Ok(folder.into());
        }
        let holds_history = ["HEAD", "objects", "refs"].iter().all(|name| folder.join(name).exists());
        if holds_history && !folder.ends_with(".git") {
            return Err(refuse("is a bare repository, with no working tree; `git clone` it and name the clone"));
        }
    }
    Err(refuse("is not in a git repository; run `git init` there first"))
}

fn home_of(uid: u32) -> Option<PathBuf> {
    let mut entry = MaybeUninit::<libc::passwd>::uninit();
    let mut strings = [0; 16 << 10];
    let mut found = std::ptr::null_mut();
    // SAFETY: every pointer is valid for the call. `found` is then null or points at `entry`, whose
    // strings lie in `strings`, and both outlive the reads.
    unsafe {
        libc::getpwuid_r(uid, entry.as_mut_ptr(), strings.as_mut_ptr(), strings.len(), &raw mut found);
        let home = found.as_ref()?.pw_dir;
        (!home.is_null()).then(|| as_path(CStr::from_ptr(home).to_bytes()).into())
    }
}
