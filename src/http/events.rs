//! The event stream, as server-sent events.

use async_stream::try_stream;
use bytes::Bytes;
use godel_events::{AgentName, CloudEvent, Error, TreeId};
use godel_projections::{Cursor, EventFilter};

use super::{
    answers::{EventStream, kept_alive},
    ask::{Ask, flag, scoped_query},
    detached,
    failure::Answer,
};

scoped_query!(Subscription {
    /// Only this agent's.
    agent: Option<AgentName>,
    /// Only this tree's, and those of its sandboxes.
    tree: Option<TreeId>,
    /// The id that came with an event, or `now`. The `Last-Event-ID` header overrides it.
    after: Option<String>,
    /// If false, the stream ends when it has caught up.
    #[serde(default = "yes", deserialize_with = "flag")]
    follow: bool,
});

fn yes() -> bool {
    true
}

pub async fn stream(ask: Ask<Subscription>) -> Answer<EventStream> {
    let projections = ask.node.projections.clone();
    let resumed = ask.headers.get("last-event-id").map(|id| String::from_utf8_lossy(id.as_bytes()));
    let after = match resumed.as_deref().or(ask.query.after.as_deref()) {
        Some("now") => projections.events_end().await?,
        cursor => cursor.unwrap_or_default().parse()?,
    };
    let (team, agent) = (ask.scope().await?, ask.agent_id(ask.query.agent.as_ref()).await?);
    let tree = match &ask.query.tree {
        Some(id) => Some(ask.find_tree(id).await?.id),
        None => None,
    };
    let (mut filter, follow) = (EventFilter { team, agent, tree, after, limit: None }, ask.query.follow);
    let mut changes = projections.changes();
    // Before the answer begins, so that a bad cursor gets a status.
    let mut page = projections.events(filter.clone()).await?;
    let pages = try_stream! {
        loop {
            match page.last() {
                Some((cursor, _)) => {
                    filter.after = cursor.clone();
                    yield encode(&page)?;
                }
                None if follow => changes.changed().await.map_err(Error::internal)?,
                None => break,
            }
            page = projections.events(filter.clone()).await?;
        }
    };
    Ok(EventStream(kept_alive(detached::stream(pages), Bytes::from_static(b":\n\n"))))
}

fn encode(page: &[(Cursor, CloudEvent)]) -> Result<Bytes, Error> {
    let message =
        |(cursor, event): &(_, _)| serde_json::to_string(event).map(|json| format!("id: {cursor}\ndata: {json}\n\n"));
    page.iter().map(message).collect::<Result<String, _>>().map(Bytes::from).map_err(Error::internal)
}
