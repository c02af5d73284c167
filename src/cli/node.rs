//! `node` and `verify`: the administrator's verbs.

use godel_events::{Code, Error};
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    FAILED, Session,
    print::{self, row},
};
use crate::{
    client::Endpoint,
    http::NodeInfo,
    node::{Verification, backup::require_history},
};

pub async fn status(session: &Session) -> anyhow::Result<()> {
    let node: NodeInfo = match session.endpoint()? {
        Endpoint::Remote(_) => session.get("/node", &()).await?,
        Endpoint::Local(local) => local.probe().await?.ok_or_else(|| {
            let folder = local.config.data_dir.root().display();
            Error::new(Code::Unavailable, format_args!("no node is running on {folder}; one starts when it is needed"))
        })?,
    };
    session.present(&json!(node), fields)
}

pub async fn stop(session: &Session) -> anyhow::Result<()> {
    let node: Option<NodeInfo> = match session.endpoint()? {
        Endpoint::Remote(link) => Some(link.json(link.request(Method::POST, "/node/stop")).await?),
        Endpoint::Local(local) => {
            if std::fs::remove_file(local.config.data_dir.env_mark()).is_ok() {
                print::remark("E2B's SDKs cannot reach it until the next `godel env`");
            }
            let node = local.probe().await?;
            if let Some(node) = &node {
                local.stop(node).await?;
            }
            node
        }
    };
    print::remark(
        node.as_ref().map_or("no node is running".into(), |node| format!("stopped the node (pid {})", node.status.pid)),
    );
    session.present(&node, |_| String::new())
}

pub async fn verify(session: &Session) -> anyhow::Result<u8> {
    if let Endpoint::Local(local) = session.endpoint()? {
        // A node would start on it, and find nothing wrong.
        require_history(&local.config)?;
    }
    let client = session.client().await?;
    let found: Verification =
        client.persist(|| client.link().json(client.request(Method::POST, "/verify", &()))).await?;
    found.unchecked.iter().for_each(|why| print::remark(format_args!("some sandboxes were not checked: {why}")));
    session.present(&json!(found), |counts| {
        let problems: String = found.problems.iter().map(|it| format!("problem: {}\n", print::harmless(it))).collect();
        format!("{}{}", fields(counts), if problems.is_empty() { "ok\n" } else { &problems })
    })?;
    Ok(if found.problems.is_empty() { 0 } else { FAILED })
}

/// The plain fields of a JSON object, one a line.
fn fields(object: &Value) -> String {
    print::table(object.as_object().into_iter().flatten().filter_map(|(name, value)| match value {
        Value::String(text) => Some(row![name, text]),
        Value::Number(_) | Value::Bool(_) => Some(row![name, value]),
        Value::Array(_) if name == "leads" => Some(row![name, value]),
        Value::Object(nodes) if !nodes.is_empty() => Some(row![name, value]),
        _ => None,
    }))
}
