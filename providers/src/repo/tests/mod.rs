//! Lending and pulling, with real git and a real guest.

#[test]
fn every_operation_can_be_spawned() {
    fn sendable(_: impl Send) {}
    _ = |repos: super::Repos, guest, team, agent, repo, path| {
        sendable((repos.lend(agent, repo, None), repos.pull(guest, team, agent), repos.bring_back(guest, team, agent)));
        sendable((repos.diff(guest, agent), repos.release(agent), super::Repos::inspect(path)));
    };
}
