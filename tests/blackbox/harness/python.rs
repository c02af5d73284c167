//! The repository's own files, and a Python that has what its scripts import.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::LazyLock,
};

use super::{Cli, call::Call};

static PYTHON: LazyLock<String> = LazyLock::new(|| {
    let made = Command::new(in_repository("tests/venv")).stderr(Stdio::inherit()).output().unwrap();
    assert!(made.status.success(), "tests/venv failed");
    String::from_utf8(made.stdout).unwrap().trim().into()
});

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

impl Cli {
    /// One of the repository's scripts, on the host.
    pub fn script(&self, path: &str) -> Call {
        let call = self.on_host(r#"exec "$@""#).arg("bash");
        if path.ends_with(".py") { call.arg(&*PYTHON) } else { call }.arg(in_repository(path))
    }
}
