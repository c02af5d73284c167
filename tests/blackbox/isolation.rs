//! What a sandbox cannot see or do, and what never leaves one or the node.

use std::{fs, net::TcpListener, path::Path};

use base64::prelude::*;
use serde_json::json;

use crate::harness::{Cli, Fields, Godel, assert_mentions, host, lacks};

/// Holds for root's sandboxes and for an ordinary user's.
pub fn assert_confined(godel: &Godel) {
    godel.write("private", "");
    let cli = godel.with_env("HOST_SECRET", "of-the-host");
    cli.call("node stop").ok();
    let id = cli.spawn("");
    let inside = |script: &str| cli.exec(&id, script);

    let status = inside("grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status | tr -d '\t' | xargs");
    let none = ["Inh", "Prm", "Eff", "Bnd", "Amb"].map(|set| format!("Cap{set}:0000000000000000")).join(" ");
    assert_eq!(status, format!("{none} NoNewPrivs:1 Seccomp:2"));
    for kind in ["user", "mnt", "pid", "net", "ipc", "uts"] {
        let link = format!("/proc/self/ns/{kind}");
        assert_ne!(Path::new(&inside(&format!("readlink {link}"))), fs::read_link(&link).unwrap());
    }
    cli.call(format!("exec {id} -- unshare --user true")).exits(1).says(&["not permitted"]);
    for folder in ["", "/usr", "/etc", "/bin"] {
        cli.call(format!("exec {id} -- touch {folder}/godel-test")).exits(1).says(&["Read-only"]);
    }

    let environments = inside("env; cat /proc/*/environ 2> /dev/null; true");
    assert!(!environments.contains("of-the-host") && !environments.contains("GODEL_DATA_DIR"), "{environments}");
    assert_eq!(inside("find /home /tmp -mindepth 1; ls -d /root /run /var /sys 2> /dev/null; true"), "/home/user");
    assert_eq!(inside(&format!("ls -A {} 2> /dev/null; true", godel.path("").display())), "");

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = format!(": > /dev/tcp/127.0.0.1/{}", listener.local_addr().unwrap().port());
    godel.on_host(&connect).ok();
    cli.call(format!("exec {id}")).sh(&connect).exits(1).says(&["refused"]);
    assert_eq!(inside("tail -n +2 /proc/net/route"), "");
}

#[test]
fn a_sandbox_has_no_privileges_and_sees_nothing_of_the_host() {
    assert_confined(&Godel::new());
}

#[test]
fn a_data_folder_inside_a_system_folder_is_hidden() {
    if lacks("root, to write in /opt", host::is_root() && Path::new("/opt").is_dir()) {
        return;
    }
    // The workload has this user's id, so no file mode keeps it out.
    let godel = Godel::under(Path::new("/opt")).unprivileged();
    let listing = godel.call("run -- ls -A").arg(godel.path("")).ok();
    assert_mentions(&listing, &["godel"]);
    assert_eq!(godel.call("run -- ls -A").arg(godel.path("data")).ok(), "");
}

#[test]
fn a_sandbox_sees_no_other_sandbox() {
    let godel = Godel::new();
    let (first, second) = (godel.spawn("--env MARK=first"), godel.spawn(""));
    let listen = "python3 -c 'import socket, time; s = socket.create_server((\"127.0.0.1\", 8000)); time.sleep(300)'";
    let connect = ": 2> /dev/null > /dev/tcp/127.0.0.1/8000";
    godel.exec(&first, &format!("touch mark /tmp/mark /dev/shm/mark; {listen} & until {connect}; do sleep 0.05; done"));
    let look = format!(
        "find /home /tmp /dev/shm -name mark; grep -hx python3 /proc/*/comm; echo $MARK; {connect} && echo port; true"
    );
    assert_eq!(godel.exec(&first, &look), "/home/user/mark\n/tmp/mark\n/dev/shm/mark\npython3\nfirst\nport");
    assert_eq!(godel.exec(&second, &look), "");
}

#[test]
fn the_workload_cannot_signal_or_read_its_guest() {
    let godel = Godel::new();
    let id = godel.spawn("");
    let guest = godel.guest(&id);
    godel.exec(&id, "for signal in TERM INT HUP STOP KILL; do kill -$signal 1; done 2> /dev/null; true");
    for secret in ["/proc/1/environ", "/proc/1/mem", "/proc/1/fd/0"] {
        godel.call(format!("exec {id} -- cat {secret}")).exits(1).says(&["Permission denied"]);
    }
    assert_eq!(godel.guest(&id), guest);
}

#[test]
fn the_host_runs_nothing_that_an_agent_put_in_its_repository() {
    let godel = Godel::new();
    godel.on_host("git init -q repo; mkdir -m 777 marks").ok();
    let id = godel.spawn("--repo repo");
    let hook = format!("touch {}/ran /tmp/ran 2> /dev/null; true", godel.path("marks").display());
    let plant = format!(
        "mkdir -p .git/hooks; for name in pre-commit post-commit reference-transaction post-index-change; do \
            printf '#!/bin/sh\\n{hook}\\n' > .git/hooks/$name; chmod +x .git/hooks/$name; done; \
        for key in core.fsmonitor diff.external uploadpack.packObjectsHook; do git config $key '{hook}'; done; \
        git config filter.x.clean '{hook}; cat'; echo '* filter=x' > .gitattributes; \
        echo work > file; git add -A; test -e /tmp/ran"
    );
    godel.exec(&id, &plant);

    let files = godel.path("data/sandboxes/worktree").join(&id).join("files");
    godel.call("spawn --repo").arg(files).exits(1).says(&["git is not run there"]);
    for verb in ["diff", "pull", "stop"] {
        godel.call(format!("{verb} {id}")).ok();
    }
    assert_eq!(godel.on_host(&format!("git -C repo show godel/{id}:file")).ok(), "work");
    assert_eq!(godel.on_host("git -C repo status --short; ls marks").ok(), "");
}

#[test]
fn the_host_follows_no_link_out_of_an_agents_files() {
    let godel = Godel::new();
    godel
        .on_host("git init -q repo; mkdir -m 777 outside; echo of-the-host > outside/file; chmod 666 outside/file")
        .ok();
    let (id, outside) = (godel.spawn("--repo repo --output out/file --output out/folder/file"), godel.path("outside"));
    godel.exec(&id, &format!("mkdir out; ln -s {0}/file out/file; ln -s {0} out/folder", outside.display()));

    for link in ["out/file", "out/folder/file"] {
        assert_eq!(godel.call(format!("cp {id}:{link} -")).exits(1).text(), "");
    }
    godel.call(format!("cp {id}:out copy")).ok();
    assert_eq!(fs::read_link(godel.path("copy/folder")).unwrap(), outside);
    assert!(!godel.call(format!("diff {id}")).ok().contains("of-the-host"));

    // Whether these are refused or land elsewhere, they must not land outside.
    godel.exec(&id, "ln -s $(readlink out/file) link; mkdir -p again/folder; echo overwritten > again/folder/file");
    godel.call(format!("cp {id}:again/. copy")).finish();
    godel.call(format!("cp - {id}:link")).stdin("overwritten").finish();

    godel.call(format!("stop {id}")).ok();
    for link in ["out/file", "out/folder/file"] {
        assert_ne!(godel.call(format!("cp {id}:{link} -")).finish().text(), "of-the-host");
    }
    assert_eq!(godel.on_host("ls outside; cat outside/file").ok(), "file\nof-the-host");
}

/// The ways in which `secret` could be written without being sealed.
fn spellings(secret: &str) -> Vec<String> {
    let base64 = (0..3).map(|skip| BASE64_STANDARD.encode(&secret[skip..skip + 18]));
    base64.chain([secret.into(), hex::encode(secret)]).collect()
}

fn all_that_is_shown(cli: &Cli) -> String {
    let reads = ["events", "ls --all", "show web", "show job", "key ls", "costs --by agent"];
    reads.iter().flat_map(|read| [cli.call(read).ok(), cli.call(format!("{read} --json")).ok()]).collect()
}

#[test]
fn environment_values_and_keys_are_written_nowhere_in_clear() {
    let godel = Godel::new();
    let (server, key) = (godel.serve(""), godel.key(""));
    let api = server.api(&key);
    let values =
        ["agents-own-7f3a9c1e5b2d", "execs-own-4d8b6e0a2c9f", "jobs-own-1c5e9a7b3d0f8", "refused-6a2f8c4e0b7d1"];
    let id = godel.spawn(&format!("--name web --restart on-failure --env A={}", values[0]));
    let exec = godel.call(format!("exec web --env B={}", values[1])).sh("echo ${#A} ${#B}");
    assert_eq!(exec.ok(), "23 22");
    let job = json!({ "name": "job", "argv": ["no-such-program"], "env": { "C": values[2] } });
    assert_eq!(api.command("agent.run", job).result()["exit_code"], 127);
    let refusal = api.command("agent.spawn", json!({ "env": { "D": [values[3]] } }));
    assert_eq!(refusal.status, 400);

    let assert_unseen = |place: &dyn std::fmt::Debug, bytes: &[u8]| {
        let text = String::from_utf8_lossy(bytes);
        for spelling in values.into_iter().chain([&key[6..]]).flat_map(spellings) {
            assert!(!text.contains(&spelling), "{place:?} has {spelling}");
        }
    };
    let files: Vec<_> = host::tree(&godel.path("data")).into_iter().filter(|path| path.is_file()).collect();
    assert!(files.iter().any(|file| String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).contains(&id)));
    for file in files {
        assert_unseen(&file, &fs::read(&file).unwrap_or_default());
    }
    assert_unseen(&"a refusal", &refusal.body);
    assert_unseen(&"a read", all_that_is_shown(&godel).as_bytes());
    assert_unseen(&"/metrics", api.get("/metrics").text().as_bytes());
    assert_unseen(&"the log", server.log().as_bytes());

    // The installation's key opens them for the next node, and no other key does.
    drop(server);
    assert_eq!(godel.exec("web", "echo $A"), values[0]);
    let stranger = godel.call("exec web --json").env("GODEL_INSTALLATION_KEY", "ab".repeat(32)).sh("echo $A").finish();
    assert_mentions(stranger.json()["message"].text(), &["key"]);
}
