//! Who may do what: the owner, an administrator's key, a team's key, and nobody.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use crate::harness::{Fields, Godel, assert_mentions, host, lacks};

#[test]
fn only_the_data_folders_owner_gets_in_through_the_socket() {
    let godel = Godel::new().with_own_binary();
    godel.on_host(r#"umask 0; mkdir data; "$GODEL" team set lab"#).ok();
    assert_eq!(godel.events("").0[0]["principal"], "admin");
    for entry in fs::read_dir(godel.path("data")).unwrap().map(Result::unwrap) {
        assert_eq!(entry.metadata().unwrap().permissions().mode() & 0o077, 0, "others may use {entry:?}");
    }
    if lacks("root, to be another user", host::is_root()) {
        return;
    }
    let stranger = godel.as_user(65534);
    stranger.call("team ls").exits(1).says(&["Permission denied"]);
    let connect = "python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"data/node.sock\")'";
    stranger.on_host(connect).exits(1).says(&["Permission denied"]);
    godel.on_host(connect).ok();
}

#[test]
fn tcp_is_on_loopback_by_default_and_off_in_the_background() {
    let godel = Godel::new();
    godel.call("ls").ok();
    assert_eq!(godel.call("node status --json").json()["url"], Value::Null);
    assert_mentions(&godel.call("serve --listen 0").start().prints("\n"), &["listening on http://127.0.0.1:"]);
    // Something else may have the default port, and then the refusal names it.
    let first_line = godel.on_host(r#"exec "$GODEL" serve 2>&1"#).start().prints("\n");
    assert_mentions(&first_line, &["127.0.0.1:7420"]);
}

#[test]
fn a_teams_key_sees_only_that_team() {
    let godel = Godel::new();
    let server = godel.serve("");
    let [ours, theirs] = ["ours", "theirs"].map(|team| {
        godel.call(format!("team set {team}")).ok();
        let key = godel.key(&format!("--team {team}"));
        let agent = server.remote(&key).spawn("--name web");
        (server.api(&key), server.remote(&key), agent)
    });
    let ((api, cli, own), (their_api, _, other)) = (ours, theirs);
    let file = their_api.command("file.write", json!({ "agent": "web", "path": "f", "content": "private" })).result();

    assert_eq!(cli.exec("web", "hostname"), own);
    for read in ["ls --all", "team ls", "costs --by team,agent", "events"] {
        let shown = cli.call(format!("{read} --json")).ok();
        assert!(
            shown.contains("ours") && !["theirs", &other, "default", "_system"].iter().any(|it| shown.contains(it))
        );
    }
    for read in ["agents", "costs", "events"] {
        api.get(&format!("{read}?team=theirs")).refuses(403, "forbidden", &["ours"]);
    }
    let blob = |team| format!("teams/{team}/blobs/{}", file["hash"].text());
    assert_eq!(their_api.get(&blob("theirs")).text(), "private");
    api.get(&blob("ours")).refuses(404, "not_found", &[]);
    api.command("agent.stop", json!({ "agent": other })).refuses(404, "not_found", &[]);
    cli.call("spawn --team theirs").exits(1).says(&["ours only"]);
    assert_eq!(godel.exec(&other, "cat f"), "private");
}

#[test]
fn only_the_administrator_sets_teams_makes_keys_or_lifts_isolation() {
    let godel = Godel::new();
    let server = godel.serve("");
    godel.call("team set lab --budget 1 --min-isolation none").ok();
    let key = godel.call("key create --team lab --json").json();
    let (member, admin) = (server.remote(key["key"].text()), server.remote(&godel.key("")));
    let revoke = format!("key revoke {}", key["id"].text());
    let lines = ["team set lab --budget 9", "key create --team lab", "key create", "key ls", "verify", "node status"];
    let lines = [&lines[..], &["spawn --team lab --isolation none", &revoke, "node stop"]].concat();
    for line in &lines {
        let refusal = member.call(format!("{line} --json")).exits(1).says(&["only the administrator"]);
        assert_eq!(refusal.json()["code"], "forbidden");
    }
    server.api(key["key"].text()).get("/metrics").refuses(403, "forbidden", &[]);
    assert_eq!((godel.budget("lab")["limit"].text(), godel.agents("--all").len()), ("1.00", 0));
    for line in lines {
        admin.call(line).ok();
    }
}

#[test]
fn only_the_administrator_names_host_paths_outside_the_roots() {
    let godel = Godel::new().configured("host_roots = ['shared']");
    let server = godel.serve("");
    let make = "for repo in shared/open shared-not private; do git init -q $repo; echo $repo > $repo/name; done";
    godel.on_host(&format!("{make}; ln -s ../private shared/link; mkdir shared/plain")).ok();
    let member = server.remote(&godel.key("--team default"));
    assert_eq!(member.call("run --repo shared/open -- cat name").ok(), "shared/open");
    for path in ["private", "shared-not", "shared/link", "shared/../private", "absent"] {
        member.call(format!("spawn --repo {path}")).exits(1).says(&["only the administrator", "host_roots"]);
    }
    assert_eq!(godel.call("run --repo private -- cat name").ok(), "private");

    // A folder inside the roots may belong to a repository that is not.
    godel.on_host("git init -q .").ok();
    member.call("spawn --repo shared/plain").exits(1).says(&["host_roots"]);
}

#[test]
fn a_teams_minimum_isolation_binds_explicit_requests_too() {
    let godel = Godel::new().configured("[providers.first]\n[providers.second]");
    godel.call("team set lab --min-isolation namespace --runtimes second").ok();
    godel.call("spawn --team lab --isolation none").exits(1).says(&["at least `namespace`"]);
    godel.call("spawn --team lab --runtime first").exits(1).says(&["may use: second"]);
    assert_eq!(godel.call("spawn --team lab --json").json()["runtime"], "second");

    godel.call("team set lab --min-isolation vm").ok();
    for flags in ["", "--isolation namespace", "--runtime second"] {
        godel.call(format!("spawn --team lab {flags}")).exits(1).says(&["at least `vm`"]);
    }
}

#[test]
fn not_even_the_administrator_has_git_run_in_what_an_agent_wrote() {
    let godel = Godel::new();
    godel.call("run -v work:/work -- git init -q /work/planted").ok();
    let planted = godel.on_host("ln -s $(find data/volumes -name planted) link; readlink link").ok();
    for path in [planted.as_str(), "link"] {
        godel.call(format!("spawn --repo {path}")).exits(1).says(&["agents write there", "godel pull"]);
    }
    assert_eq!(godel.agents("--all").len(), 1);
}
