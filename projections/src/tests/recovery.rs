//! The file is a cache: whatever happens to it, the answers come back.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use godel_events::Code;

use super::*;
use crate::file;

fn overwrite(rig: &Rig, bytes: impl Fn(usize) -> std::ops::Range<usize>) {
    let mut content = fs::read(rig.file()).unwrap();
    let range = bytes(content.len());
    content[range].fill(0xa5);
    fs::write(rig.file(), content).unwrap();
}

#[tokio::test]
async fn an_unusable_file_is_rebuilt() {
    let mishaps: [fn(&Rig); 11] = [
        |rig| fs::remove_file(rig.file()).unwrap(),
        |rig| fs::write(rig.file(), "").unwrap(),
        |rig| overwrite(rig, |_| 0..100),
        |rig| overwrite(rig, |_| 44..48),
        |rig| overwrite(rig, |length| length / 2..length),
        |rig| fs::write(rig.file(), &fs::read(rig.file()).unwrap()[..10_000]).unwrap(),
        |rig| rig.meddle("UPDATE agents SET agent = '{'"),
        |rig| rig.meddle("DROP TABLE labels"),
        |rig| rig.meddle("DELETE FROM keys; PRAGMA user_version = 99"),
        |rig| rig.meddle("DELETE FROM keys; UPDATE origin SET journal = 'another'"),
        |rig| rig.meddle("DELETE FROM keys; UPDATE partitions SET position = position + 1"),
    ];
    let mut rig = Rig::partitioned(2);
    rig.fill();
    let before = rig.everything().await;
    for (number, mishap) in mishaps.into_iter().enumerate() {
        rig.reopen_after(mishap);
        assert_eq!(rig.everything().await, before, "mishap {number}");
        assert_eq!(rig.audit().await, [""; 0], "mishap {number}");
    }
}

#[tokio::test]
async fn a_sound_file_is_kept_and_brought_up_to_date() {
    let mut rig = Rig::new();
    let agent = rig.spawn("ml", 0, json!({}));
    rig.views.caught_up().await.unwrap();
    rig.views.close();
    rig.tell(&agent, 1, &[stopped()]);
    rig.reopen_after(|rig| rig.meddle("UPDATE agents SET agent = json_set(agent, '$.view.pids', 7)"));
    let view = rig.show(&agent, 1).await;
    assert_eq!((view.pids, view.ended_at), (7, Some(at(1))));
}

#[tokio::test]
async fn a_gap_in_the_file_is_mended_and_one_in_the_journal_is_reported() {
    let mut rig = Rig::new();
    let agent = rig.spawn("ml", 0, json!({}));
    rig.views.caught_up().await.unwrap();
    rig.reopen_after(|rig| rig.meddle("DELETE FROM teams"));
    rig.tell(&agent, 1, &[stopped()]);
    assert_eq!(rig.views.balances().await.unwrap()[0].sequence, 2);

    rig.sequences.insert(parsed("ml"), 3);
    rig.tell_team("ml", 2, &[team_set(json!({}))]);
    let error = rig.views.balances().await.unwrap_err();
    assert!(error.code == Code::Unavailable && error.message.contains("event 4 straight after event 2"), "{error}");
}

#[tokio::test]
async fn a_full_disk_makes_reads_stale_until_there_is_room() {
    let mut rig = Rig::new();
    let limit_pages = |rig: &Rig, pages: u32| {
        let limiting = rig.views.shared.store.write(0, 0, |db| {
            db.pragma_update(None, "max_page_count", pages)?;
            Ok((file::marks(db)?[0], ()))
        });
        limiting.unwrap();
    };
    let listed = async |rig: &Rig| rig.views.agents(AgentFilter::default(), at(0)).await.unwrap().len();
    rig.spawn("ml", 0, json!({}));
    assert_eq!(listed(&rig).await, 1);

    limit_pages(&rig, 1);
    for _ in 0..3 {
        rig.spawn("ml", 1, json!({ "labels": { "large": "x".repeat(20_000) } }));
        assert_eq!(listed(&rig).await, 1);
    }
    limit_pages(&rig, 1_000_000);
    rig.spawn("ml", 2, json!({}));
    assert_eq!(listed(&rig).await, 5);
    assert_eq!(rig.audit().await, [""; 0]);
}

#[tokio::test]
async fn an_audit_names_each_difference() {
    let mut rig = Rig::new();
    rig.fill();
    rig.views.caught_up().await.unwrap();
    rig.meddle(
        "DELETE FROM events WHERE ordinal = 2;
         UPDATE keys SET hash = 'forged';
         INSERT INTO labels VALUES ('a', 'b', 'c');
         UPDATE teams SET team = json_set(team, '$.settings.budget', '5.00') WHERE name = 'ml'",
    );
    let expected = [
        "events 0 2: is missing",
        r#"keys "k0000000000001": its hash is not the journal's"#,
        r#"labels "a" "b": is not in the journal"#,
        r#"teams "ml": team.settings.budget is "5.00", but the journal gives null"#,
    ];
    assert_eq!(rig.audit().await, expected);
    assert!(!rig.folder.path().join("scratch").exists());
}

#[tokio::test]
async fn an_audit_finds_nothing_while_commands_arrive() {
    let mut rig = Rig::partitioned(2);
    rig.fill();
    let (views, journal, scratch) = (rig.views.clone(), rig.journal.clone(), rig.folder.path().join("scratch"));
    let is_done = Arc::new(AtomicBool::new(false));
    let commands = thread::spawn({
        let is_done = is_done.clone();
        move || {
            for seconds in (0..500).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                rig.spawn("ml", seconds, json!({}));
            }
            rig
        }
    });
    for _ in 0..5 {
        assert_eq!(views.audit(journal.clone(), &scratch).await.unwrap(), [""; 0]);
    }
    is_done.store(true, Ordering::Relaxed);
    commands.join().unwrap();
}
