//! Lending and pulling, with real git and a real guest.

mod lending;
mod pulling;
mod unruly;
mod variants;

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Command,
};

use futures_util::TryStreamExt;
use godel_events::{AgentId, Branch, Error, TeamName};
use tempfile::TempDir;

use super::Repos;
use crate::{Blobs, guest::testing::TestGuest};

const COMMITTED: &str = "
    git config user.name 'Ada \"L\" \\ Byron'; git config user.email ada@example.com
    mkdir src; echo one >src/one; echo two >two; echo three >three; echo '*.log' >.gitignore
    git add .; git commit -qm first";

/// A user's repository, and a node.
struct World {
    folder: TempDir,
    user: PathBuf,
    repos: Repos,
}

/// A guest on a copy of a checkout.
struct Agent {
    id: AgentId,
    lent: PathBuf,
    repo: PathBuf,
    sandbox: TestGuest,
}

impl World {
    fn new(script: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let user = folder.path().canonicalize().unwrap().join("-my repo");
        fs::create_dir(&user).unwrap();
        sh(&user, script);
        Self { repos: open(folder.path()), folder, user }
    }

    /// One commit on `main`, and then `script`.
    fn committed(script: &str) -> Self {
        Self::new(&format!("git init -qb main\n{COMMITTED}\n{script}"))
    }

    fn sh(&self, script: &str) -> String {
        sh(&self.user, script)
    }

    async fn lend(&self, agent: &AgentId) -> PathBuf {
        self.repos.lend(agent, &Repos::inspect(&self.user).await.unwrap(), None).await.unwrap()
    }

    async fn spawn(&self) -> Agent {
        let id = new_id();
        let lent = self.lend(&id).await;
        let sandbox = TestGuest::running().await;
        let repo = sandbox.home.clone();
        assert!(Command::new("cp").arg("-a").arg(lent.join(".")).arg(&repo).status().unwrap().success());
        Agent { id, lent, repo, sandbox }
    }

    async fn pull(&self, agent: &Agent) -> Branch {
        self.repos.pull(&agent.sandbox.guest, &TeamName::default_team(), &agent.id).await.unwrap()
    }

    async fn bring_back(&self, agent: &Agent) -> Result<Option<Branch>, Error> {
        self.repos.bring_back(&agent.sandbox.guest, &TeamName::default_team(), &agent.id).await
    }

    /// Runs `script` as a new agent, and ends it.
    async fn outcome(&self, script: &str) -> Branch {
        let agent = self.spawn().await;
        agent.sh(script);
        let before = contents(&agent.repo);
        let branch = self.bring_back(&agent).await.unwrap().unwrap();
        assert_eq!(contents(&agent.repo), before);
        assert_eq!(self.sh(&format!("git fsck --no-dangling >&2; git rev-parse {}", branch.name)), branch.commit);
        branch
    }

    async fn patch(&self, branch: &Branch) -> Vec<u8> {
        self.repos.blobs.get_bytes(&TeamName::default_team(), &branch.diff).await.unwrap().into()
    }

    async fn diff(&self, agent: &Agent) -> Vec<u8> {
        let patch = self.repos.diff(&agent.sandbox.guest, &agent.id).await.unwrap();
        patch.try_collect::<Vec<_>>().await.unwrap().concat()
    }

    /// The paths in a branch's patch.
    async fn touched(&self, branch: &Branch) -> Vec<String> {
        let patch = String::from_utf8(self.patch(branch).await).unwrap();
        let headers = patch.lines().filter(|line| line.starts_with("diff --git"));
        headers.map(|line| line.rsplit_once("b/").unwrap().1.to_owned()).collect()
    }

    fn show(&self, branch: &Branch, path: &str) -> String {
        self.sh(&format!("git show {}:{path}", branch.name))
    }

    fn log(&self, branch: &Branch) -> String {
        self.sh(&format!("git log --format=%s {} | sed 's/ of agent.*//' | paste -sd,", branch.name))
    }
}

impl Agent {
    fn sh(&self, script: &str) -> String {
        sh(&self.repo, script)
    }
}

fn open(folder: &Path) -> Repos {
    Repos::open(folder.join("repos"), Blobs::in_folder(&folder.join("blobs")).unwrap()).unwrap()
}

fn new_id() -> AgentId {
    AgentId::mint(&TeamName::default_team(), rand::random())
}

#[track_caller]
fn sh(folder: &Path, script: &str) -> String {
    let mut shell = Command::new("sh");
    shell.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("GIT_CONFIG_NOSYSTEM", "1");
    let output = shell.args(["-ec", script]).current_dir(folder).output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{script}\n{stdout}{}", String::from_utf8_lossy(&output.stderr));
    stdout.trim_end().to_owned()
}

/// Every file and link under `top`, with its owner, mode and a hash of its content.
fn contents(top: &Path) -> BTreeMap<PathBuf, (u32, u32, blake3::Hash)> {
    let (mut found, mut folders) = (BTreeMap::new(), vec![top.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()) {
            let metadata = fs::symlink_metadata(&path).unwrap();
            let content = match fs::read_link(&path) {
                Ok(target) => target.into_os_string().into_encoded_bytes(),
                Err(_) if metadata.is_file() => fs::read(&path).unwrap_or_default(),
                Err(_) => {
                    folders.extend(metadata.is_dir().then_some(path));
                    continue;
                }
            };
            let name = path.strip_prefix(top).unwrap().to_owned();
            found.insert(name, (metadata.uid(), metadata.mode(), blake3::hash(&content)));
        }
    }
    found
}

/// For a test that needs a process of its own. The first call runs the test again through
/// `wrapper`, a script that ends by running `"$@"`, and returns false. There it returns true.
fn inside(wrapper: &str) -> bool {
    const MARK: &str = "GODEL_TEST_INSIDE";
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    let mut again = Command::new("sh");
    again.args(["-ec", wrapper, "sh"]).arg(std::env::current_exe().unwrap()).env(MARK, "1");
    let output = again.args(["--exact", std::thread::current().name().unwrap()]).output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
    false
}
