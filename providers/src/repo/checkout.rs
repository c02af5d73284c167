//! Makes the self-contained copy of a user's repository that agents are given.

use std::{
    fs::{self, File},
    io,
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::Path,
    sync::Arc,
};

use godel_events::Error;
use serde::{Deserialize, Serialize};

use super::{
    copy::copy_files,
    files::{Scratch, blocking, copy_dated, hand_over, if_present, make_git_folder},
    git::{Git, as_path, items},
    survey::Survey,
};

const DOING: &str = "copy the repository";

/// What a checkout held when it was lent.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Given {
    pub head: Option<String>,
    /// With the user's uncommitted changes.
    pub tree: String,
    /// Enough of a git configuration file to commit in it.
    pub config: String,
    pub submodules: Vec<(String, Given)>,
}

pub(super) async fn make(survey: &Arc<Survey>, top: &Path) -> Result<Given, Error> {
    let git = Git::ours(top);
    lay_out(survey, top).await?;
    copy_index(survey, top).await?;
    copy_history(survey, &git, top).await?;
    copy_working_tree(survey, &git, top).await?;
    let mut submodules = Vec::new();
    for (path, submodule) in &survey.submodules {
        submodules.push((path.clone(), Box::pin(make(submodule, &top.join(path))).await?));
    }
    git.call("update-index -q --unmerged --ignore-submodules --refresh").run().await?;
    let tree = write_tree(&git, top).await?;
    Ok(Given { head: survey.head.clone(), tree, config: survey.settings.essentials.clone(), submodules })
}

async fn lay_out(survey: &Arc<Survey>, top: &Path) -> Result<(), Error> {
    let (survey, top) = (survey.clone(), top.to_owned());
    blocking(DOING, move || {
        let config = [&*survey.settings.essentials, &survey.settings.comforts].concat();
        let git = make_git_folder(&top, config.as_bytes(), &survey.repo.common.join("objects"))?;
        match (&survey.branch, &survey.head) {
            (Some(branch), _) => fs::write(git.join("HEAD"), [b"ref: ", &branch[..], b"\n"].concat())?,
            (None, Some(commit)) => fs::write(git.join("HEAD"), format!("{commit}\n"))?,
            (None, None) => return Err(io::Error::other("its HEAD names no commit; see what `git status` says")),
        }
        fs::write(git.join("packed-refs"), &survey.refs)?;
        survey.extras.iter().try_for_each(|(name, content)| fs::write(git.join(name), content))
    })
    .await
}

/// The user's own git brings a copy of their index up to date, as only it has their filters. It also
/// drops the parts that name host paths or other files.
async fn copy_index(survey: &Arc<Survey>, top: &Path) -> Result<(), Error> {
    let repo = &survey.repo;
    // The repository's owner may be unable to reach the data folder.
    let scratch = Scratch::new(&repo.git.ids().map_or_else(|| top.join(".git"), |_| std::env::temp_dir())).await?;
    let index = scratch.path().join("index");
    let (user, folder, copy) = (repo.clone(), scratch.path().to_owned(), index.clone());
    blocking(DOING, move || {
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o700))?;
        if let Some(original) = user.open_file(&user.own.join("index"))? {
            copy_dated(&original, &File::create_new(copy)?)?;
        }
        user.git.ids().map_or(Ok(()), |owner| hand_over(&folder, owner))
    })
    .await?;

    let mut git = repo.git.clone().with("GIT_INDEX_FILE", &index);
    git = git.setting("index.sparse=false").setting("core.splitIndex=false");
    for filter in survey.settings.filters.iter().filter(|_| !repo.runs_as_owner()) {
        git = ["clean", "process", "required"]
            .iter()
            .fold(git, |git, key| git.setting(format!("filter.{filter}.{key}=")));
    }
    let refresh = git.call("update-index -q --unmerged --ignore-submodules --refresh --force-write-index");
    refresh.args(["--no-split-index", "--no-untracked-cache", "--no-fsmonitor"]).run().await?;

    let (user, target) = (repo.clone(), top.join(".git/index"));
    blocking(DOING, move || {
        copy_dated(&user.open_file(&index)?.ok_or(io::ErrorKind::NotFound)?, &File::create_new(target)?)?;
        fs::remove_dir_all(scratch.path())
    })
    .await
}

/// Packs what the lent refs and the index reach. Linking the user's packs would bring their stashes
/// and dropped commits along.
async fn copy_history(survey: &Survey, git: &Git, top: &Path) -> Result<(), Error> {
    let partial = survey.settings.partial;
    let packs = top.join(".git/objects/pack");
    let pack = git.call("pack-objects --quiet --all --indexed-objects --delta-base-offset --non-empty");
    let name = pack.args(partial.then_some("--missing=allow-any")).arg(packs.join("pack")).line().await?;
    let alternates = top.join(".git/objects/info/alternates");
    blocking(DOING, move || {
        if partial && !name.is_empty() {
            fs::write(packs.join(format!("pack-{name}.promisor")), "")?;
        }
        fs::remove_file(alternates)
    })
    .await
}

async fn copy_working_tree(survey: &Arc<Survey>, git: &Git, top: &Path) -> Result<(), Error> {
    let filtered = if survey.settings.filters.is_empty() {
        Vec::new()
    } else {
        survey.repo.git.call("ls-files -z -- :(exclude,attr:!filter)").bytes().await?
    };
    let (survey, top) = (survey.clone(), top.to_owned());
    let overlooked: Vec<u8> = blocking(DOING, move || {
        let filtered = items(&filtered).map(as_path).collect();
        let overlooked = copy_files(&survey.repo.top, &top, &survey.entries, &filtered)?;
        Ok(overlooked.iter().flat_map(|path| [path.as_os_str().as_bytes(), b"\0"]).flatten().copied().collect())
    })
    .await?;
    if !overlooked.is_empty() {
        for words in [
            "update-index -z --no-assume-unchanged --stdin",
            "update-index -z --no-skip-worktree --stdin",
            "checkout-index -z --force --index --stdin",
        ] {
            git.call(words).input(overlooked.clone()).run().await?;
        }
    }
    Ok(())
}

/// Stores the working tree, and leaves the index as it is.
async fn write_tree(git: &Git, top: &Path) -> Result<String, Error> {
    let (index, spare) = (top.join(".git/index"), top.join(".git/spare-index"));
    let git = git.clone().with("GIT_INDEX_FILE", &spare).setting("core.sparseCheckout=false");
    let copy = spare.clone();
    blocking(DOING, move || copy_dated(&File::open(index)?, &File::create_new(copy)?)).await?;
    git.call("add --all").run().await?;
    let tree = git.call("write-tree --missing-ok").line().await?;
    blocking(DOING, || if_present(fs::remove_file(spare))).await?;
    Ok(tree)
}
