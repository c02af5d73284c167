//! Files and archives.

use std::{io, os::unix::fs::symlink};

use bytes::Bytes;
use futures_util::{TryStreamExt, stream};

use super::*;
use crate::ByteStream;

const TREE: &str =
    "mkdir -p tree/empty tree/locked; echo secret >tree/locked/key; head -c 300000 /dev/urandom >tree/run
    long=$(printf 'n%.0s' $(seq 150)); echo >tree/$long; ln -s /no/./$long tree/far; ln -s locked tree/near
    chmod 755 tree/run; chmod 600 tree/locked/key; find tree -exec touch -h -d @1000000000 {} +; chmod 555 tree/locked";

fn content(bytes: impl Into<Bytes>) -> ByteStream {
    stream::iter([Ok(bytes.into())]).boxed()
}

async fn all_of(stream: Result<ByteStream, GuestError>) -> io::Result<Vec<u8>> {
    Ok(stream.unwrap().try_collect::<Vec<_>>().await?.concat())
}

impl TestGuest {
    async fn copy(&self, from: &str, to: &str) {
        self.guest.upload_archive(to, self.guest.download_archive(from).await.unwrap()).await.unwrap();
    }

    async fn describe(&self, path: &str) -> String {
        self.shell(&format!("cd {path}; find . -printf '%p %y %m %T@ %l\\n' | sort; cksum run locked/key")).await
    }

    fn names(&self) -> Vec<String> {
        fs::read_dir(&self.home).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }
}

#[tokio::test]
async fn files_move_both_ways_while_frozen() {
    let sandbox = TestGuest::frozen();
    let large: Vec<u8> = (0..=250).cycle().take(3_000_000).collect();
    for (name, bytes) in [("new/a b+c&d=é%20?#", &large[..]), ("empty", b"")] {
        assert_eq!(sandbox.guest.upload(name, content(bytes.to_vec())).await, Ok(bytes.len() as u64));
        assert!(fs::read(sandbox.home.join(name)).unwrap() == bytes);
        for path in [format!("~/{name}"), format!("/home/user/{name}")] {
            assert!(all_of(sandbox.guest.download(&path).await).await.unwrap() == bytes);
        }
    }
    let (code, message) = refusal(sandbox.guest.download("missing").await);
    assert!(code == Code::NotFound && message.contains("/home/user/missing"), "{message}");
    assert_eq!(refusal(sandbox.guest.download("new").await).0, Code::InvalidCommand);
    let endless = stream::repeat_with(|| Ok(Bytes::from_static(&[0; 65536]))).boxed();
    assert_eq!(refusal(sandbox.guest.upload("new", endless).await).0, Code::InvalidCommand);
}

#[tokio::test]
async fn a_replaced_file_keeps_its_mode_and_its_links() {
    let sandbox = TestGuest::running().await;
    sandbox.shell("echo old >script; chmod 750 script; ln -s script link").await;
    sandbox.guest.upload("link", content("new")).await.unwrap();
    assert_eq!(sandbox.shell("stat -c %a script; readlink link; cat script").await, "750\nscript\nnew");
}

#[tokio::test]
async fn a_broken_upload_leaves_the_old_file() {
    let sandbox = TestGuest::frozen();
    fs::write(sandbox.home.join("file"), "old").unwrap();
    let home = sandbox.home.clone();
    let failure = stream::once(async move {
        eventually(|| fs::read_dir(&home).unwrap().count() == 2).await;
        Err(io::Error::other("the cable was cut"))
    });
    let (_, message) = refusal(sandbox.guest.upload("file", content("new").chain(failure).boxed()).await);
    assert!(message.contains("the cable was cut"), "{message}");
    eventually(|| sandbox.names() == ["file"]).await;
    assert_eq!(fs::read_to_string(sandbox.home.join("file")).unwrap(), "old");
}

#[tokio::test]
async fn only_regular_files_outside_proc_are_read_or_written() {
    let sandbox = TestGuest::running().await;
    sandbox.shell("mkfifo pipe; echo kept >file").await;
    symlink("/proc/self/status", sandbox.home.join("status")).unwrap();
    symlink(format!("/proc/self/root{}", sandbox.home.display()), sandbox.home.join("magic")).unwrap();
    symlink("loop", sandbox.home.join("loop")).unwrap();
    for path in ["pipe", "status", "magic/file", "loop"] {
        let read = refusal(sandbox.guest.download(path).await).0;
        let written = refusal(sandbox.guest.upload(path, content("x")).await).0;
        assert!([read, written].iter().all(|code| [Code::InvalidCommand, Code::Forbidden].contains(code)), "{path}");
    }
    for path in ["pipe", "magic/", "magic/file"] {
        assert_eq!(refusal(sandbox.guest.download_archive(path).await).0, Code::InvalidCommand);
    }
    assert_eq!(sandbox.shell("cat file").await, "kept\n");
}

#[tokio::test]
async fn folders_are_copied_as_cp_would() {
    let sandbox = TestGuest::running().await;
    sandbox.shell(&format!("{TREE}; mkdir existing")).await;
    let original = sandbox.describe("tree").await;
    for (to, lands) in [("deep/new", "deep/new"), ("existing", "existing/tree"), ("existing/", "existing/tree")] {
        sandbox.copy("tree", to).await;
        assert_eq!(sandbox.describe(lands).await, original);
    }
    for (from, to) in
        [("tree/run", "renamed"), ("tree/run", "made/"), ("tree/near", "link"), ("tree/near/", "followed")]
    {
        sandbox.copy(from, to).await;
    }
    let check = "cmp tree/run renamed && cmp tree/run made/run && readlink link && cat followed/key && chmod -R u+w .";
    assert_eq!(sandbox.shell(check).await, "locked\nsecret\n");
}

#[tokio::test]
async fn archives_agree_with_tar() {
    let sandbox = TestGuest::running().await;
    sandbox.shell(&format!("mkdir tree; mkfifo tree/pipe; {TREE}")).await;
    let ours = all_of(sandbox.guest.download_archive("tree").await).await.unwrap();
    fs::write(sandbox.home.join("ours.tar"), ours).unwrap();
    sandbox.shell("rm tree/pipe; touch -d @1000000000 tree; mkdir out; tar -xpf ours.tar -C out").await;
    assert_eq!(sandbox.describe("out/tree").await, sandbox.describe("tree").await);

    sandbox.shell("ln tree/locked/key hard; ln tree/run tree/twin; touch -d @1000000000 tree").await;
    let theirs = sandbox.outcome(&sh("tar -c --format=pax tree")).await.stdout;
    sandbox.guest.upload_archive("in", content(theirs)).await.unwrap();
    assert_eq!(sandbox.describe("in").await, sandbox.describe("tree").await);
    sandbox.shell("chmod -R u+w .").await;
}

#[tokio::test]
async fn a_bad_archive_is_refused_and_writes_nowhere_else() {
    let sandbox = TestGuest::running().await;
    sandbox.shell("mkdir -p from/real to outside; echo x >from/real/file; ln -s ../outside from/link").await;
    for (script, problem) in [
        ("tar -c from | head -c 1024", "cut short"),
        ("tar -c from/real/file | head -c 513", "cut short"),
        ("seq 1000", "cannot be read"),
        ("tar -cP --transform 's,from/real,../outside,' from/real/file", "leads out"),
        ("tar -c -C from --transform 's,real,link,' link real/file", "link/file"),
    ] {
        let archive = sandbox.outcome(&sh(script)).await.stdout;
        let (code, message) = refusal(sandbox.guest.upload_archive("to", content(archive)).await);
        assert!(code == Code::InvalidCommand && message.contains(problem), "{script}: {message}");
    }
    assert_eq!(sandbox.shell("find outside to -type f").await, "");
}

#[tokio::test]
async fn an_archive_that_fails_midway_says_so() {
    let sandbox = TestGuest::running().await;
    sandbox.shell("truncate -s 1G large").await;
    let archive = sandbox.guest.download_archive("large").await;
    sandbox.shell(": >large").await;
    let problem = all_of(archive).await.unwrap_err().to_string();
    assert!(problem.contains("large: it shrank"), "{problem}");
}
