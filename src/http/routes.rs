//! Every route. The router and its OpenAPI description are both made from this list.

use axum::{
    Json, Router,
    http::{Method, StatusCode, Uri},
    middleware,
    routing::get,
};
use godel_events::{Code, Error, request::Request};
use serde_json::Value;

use super::{
    API, App, admin, agents,
    answers::Octets,
    ask::Ask,
    commands, events, execs,
    failure::{Answer, Failure},
    files, gate, logs,
    openapi::Api,
    teams,
};

pub fn router(app: App) -> Router {
    api()
        .router
        .method_not_allowed_fallback(wrong_method)
        .fallback(no_route)
        .layer(middleware::from_fn_with_state(app.clone(), gate::gate))
        .with_state(app)
}

#[rustfmt::skip]
fn api() -> Api {
    use Method as M;
    Api::default()
        .upload::<Request, _, _, _>(M::POST, "/commands", commands::submit, "Give a command")
        .route(M::GET, "/agents", agents::list, "List agents, oldest first")
        .route(M::GET, "/agents/{agent}", agents::show, "One agent, with fresh usage")
        .route(M::GET, "/agents/{agent}/wait", agents::wait, "The agent, once it has started or ended")
        .route(M::GET, "/agents/{agent}/logs", logs::read, "Its output, in frames or plain")
        .route(M::GET, "/agents/{agent}/execs", execs::list, "Its commands, oldest first")
        .upload::<Octets, _, _, _>(M::POST, "/agents/{agent}/execs/{exec}/stdin", execs::stdin, "Feed a command")
        .route(M::POST, "/agents/{agent}/execs/{exec}/signal", execs::signal, "Signal a command's process group")
        .route(M::POST, "/agents/{agent}/execs/{exec}/resize", execs::resize, "Resize a command's terminal")
        .route(M::GET, "/agents/{agent}/files", files::read_file, "Read a file")
        .upload::<Octets, _, _, _>(M::PUT, "/agents/{agent}/files", files::write_file, "Write a file")
        .route(M::GET, "/agents/{agent}/archive", files::read_archive, "A file or folder as a tar archive")
        .upload::<Octets, _, _, _>(M::PUT, "/agents/{agent}/archive", files::write_archive, "Unpack a tar archive")
        .route(M::GET, "/agents/{agent}/diff", files::diff, "Its changes to its repository, as a patch")
        .route(M::GET, "/agents/{agent}/outputs", files::output, "A file that was kept at its end")
        .route(M::GET, "/teams", teams::list, "List teams")
        .route(M::GET, "/teams/{team}", teams::show, "One team")
        .route(M::GET, "/teams/{team}/blobs/{hash}", files::blob, "Stored bytes, by their BLAKE3 hash")
        .route(M::GET, "/costs", teams::costs, "What has been spent")
        .route(M::GET, "/events", events::stream, "Events, as resumable server-sent events")
        .route(M::GET, "/keys", admin::keys, "List keys (administrator)")
        .route(M::POST, "/verify", admin::verify, "Replay the journal and check it (administrator)")
        .route(M::GET, "/node", admin::status, "The node (administrator)")
        .route(M::POST, "/node/stop", admin::stop, "Stop the node, and not its agents (administrator)")
        .route(M::GET, "/openapi.json", describe, "This description")
        .text("/metrics", get(admin::metrics), "Metrics for Prometheus (administrator)")
        .text("/healthz", get(admin::health), "Whether the process answers")
        .text("/readyz", get(admin::readiness), "Whether the node takes commands")
}

async fn describe(_: Ask) -> Answer<Json<Value>> {
    Ok(Json(api().into_document()))
}

async fn no_route(uri: Uri) -> Failure {
    let message = format!("path: there is no route {:.200}; {API}/openapi.json lists them all", uri.path());
    Failure(Error::new(Code::NotFound, message))
}

async fn wrong_method(method: Method) -> (StatusCode, Failure) {
    let problem = format!("{:.20} is not accepted here; the Allow header lists what is", method.as_str());
    (StatusCode::METHOD_NOT_ALLOWED, Failure(Error::invalid("method", problem)))
}
