//! Tasks, in a real guest and on a real folder.

#[test]
fn every_operation_can_be_spawned() {
    fn sendable(_: impl Send) {}
    _ = |performer: super::Performer, outputs: crate::Outputs, guest, order, task, (team, agent, exec)| {
        sendable((performer.perform(guest, order, task), performer.collect(guest, team, &[])));
        sendable(outputs.head(team, agent, exec, 0));
    };
}
