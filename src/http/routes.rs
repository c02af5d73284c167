//! Every route. The router and its OpenAPI description are both made from this list.

use axum::{
    Json, Router,
    http::{Method, StatusCode, Uri},
    middleware,
    routing::{get, post},
};
use godel_events::{
    Code, Error,
    request::{BuildTemplate, Request},
};
use serde_json::Value;

use super::{
    API, App, admin, agents,
    answers::Octets,
    ask::Ask,
    audit, commands, costs, e2b, events, execs,
    failure::{Answer, Failure},
    files, gate, keys, logs,
    openapi::Api,
    relay, runtimes, snapshots, sync, teams, templates, trajectory, trees, uploads, volumes,
};

pub fn router(app: App) -> Router {
    let mut router = api().router;
    if app.node.peers().is_some() {
        router = router.route_layer(middleware::from_fn_with_state(app.clone(), relay::relay));
    }
    router
        .route(relay::PEER_COMMANDS, post(relay::take_command))
        .method_not_allowed_fallback(wrong_method)
        .fallback(no_route)
        .layer(middleware::from_fn_with_state(app.clone(), gate::gate))
        .merge(e2b::control_plane(&app))
        .layer(middleware::from_fn_with_state(app.clone(), e2b::data_plane))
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
        .upload::<Octets, _, _, _>(M::POST, "/agents/{agent}/sync/{step}", sync::step, "A step of `godel sync`")
        .route(M::GET, "/agents/{agent}/diff", files::diff, "Its changes to its repository, as a patch")
        .route(M::GET, "/agents/{agent}/outputs", files::output, "A file that was kept at its end")
        .route(M::GET, "/agents/{agent}/unsaved", snapshots::unsaved, "What its home has that its snapshots lack")
        .route(M::GET, "/snapshots", snapshots::list, "List snapshots, oldest first")
        .route(M::GET, "/snapshots/{snapshot}", snapshots::show, "One snapshot, by its id or name")
        .route(M::POST, "/gc", snapshots::collect, "Remove snapshots that are past keeping, and free their space")
        .route(M::GET, "/templates", templates::list, "List the versions of templates")
        .route(M::GET, "/templates/{template}", templates::show, "One version, as NAME or NAME:VERSION")
        .upload::<Json<BuildTemplate>, _, _, _>(M::POST, "/templates/{template}/builds", templates::build, "Build one")
        .route(M::GET, "/volumes", volumes::list, "List named volumes")
        .route(M::POST, "/volumes/{volume}/remove", volumes::remove, "Remove a named volume that no agent has")
        .route(M::GET, "/trees", trees::list, "List trees, oldest first")
        .route(M::GET, "/trees/{tree}", trees::show, "One tree")
        .route(M::GET, "/trees/{tree}/wait", trees::wait, "The tree, once it has ended or has a new revision")
        .route(M::GET, "/trees/{tree}/answer", trees::answer, "The whole of its answer, in UTF-8")
        .route(M::GET, "/trees/{tree}/nodes", trajectory::nodes, "Its nodes, oldest first")
        .route(M::GET, "/trees/{tree}/calls", trajectory::calls, "Its calls to models, oldest first")
        .route(M::GET, "/trees/{tree}/analysis", trajectory::analysis, "Its critical path, and cheaper models")
        .upload::<Octets, _, _, _>(M::POST, "/blobs", uploads::store, "Store bytes, for a context or a build")
        .route(M::GET, "/teams", teams::list, "List teams")
        .route(M::GET, "/teams/{team}", teams::show, "One team")
        .route(M::GET, "/teams/{team}/blobs/{hash}", files::blob, "Stored bytes, by their BLAKE3 hash")
        .route(M::GET, "/teams/{team}/users/{user}", teams::user, "One user of a team")
        .route(M::GET, "/users", teams::users, "List users, with their limits and what they have spent")
        .route(M::GET, "/orgs", teams::orgs, "List organisations (administrator)")
        .route(M::GET, "/orgs/{org}", teams::org, "One organisation (administrator)")
        .route(M::GET, "/queue", teams::queue, "How full each runtime with a capacity is, and who waits")
        .route(M::GET, "/runtimes", runtimes::list, "List runtimes, with their prices, room and breakers")
        .route(M::GET, "/runtimes/{runtime}/templates", runtimes::templates, "A runtime's own (administrator)")
        .route(M::GET, "/costs", costs::report, "What has been spent")
        .route(M::GET, "/forecasts", costs::forecasts, "When each budget will run out")
        .route(M::GET, "/webhooks", super::webhooks::list, "List the webhooks for alerts (administrator)")
        .route(M::POST, "/webhooks/{webhook}/test", super::webhooks::test, "Send one a message (administrator)")
        .route(M::GET, "/events", events::stream, "Events, as resumable server-sent events")
        .route(M::GET, "/audit", audit::export, "Who did what, as JSON lines or CSV")
        .route(M::GET, "/secrets", keys::secrets, "List secrets, without their values")
        .route(M::GET, "/keys", keys::list, "List keys (administrator)")
        .route(M::GET, "/whoami", keys::whoami, "Whom the key stands for, and what it may do")
        .route(M::POST, "/verify", admin::verify, "Replay the journal and check it (administrator)")
        .route(M::GET, "/node", admin::status, "The node (administrator)")
        .route(M::POST, "/node/stop", admin::stop, "Stop the node, and not its agents (administrator)")
        .route(M::GET, "/openapi.json", describe, "This description")
        .text("/metrics", get(admin::metrics), "Metrics for Prometheus (administrator)")
        .text("/healthz", get(admin::health), "Whether the process answers")
        .text("/readyz", get(admin::readiness), "Whether the node takes commands")
}

async fn describe(_: Ask) -> Answer<Json<Value>> {
    let mut document = api().into_document();
    document["x-e2b-paths"] = e2b::paths();
    Ok(Json(document))
}

async fn no_route(uri: Uri) -> Failure {
    let message = format!("path: there is no route {:.200}; {API}/openapi.json lists them all", uri.path());
    Failure(Error::new(Code::NotFound, message))
}

async fn wrong_method(method: Method) -> (StatusCode, Failure) {
    let problem = format!("{:.20} is not accepted here; the Allow header lists what is", method.as_str());
    (StatusCode::METHOD_NOT_ALLOWED, Failure(Error::invalid("method", problem)))
}

#[cfg(test)]
mod tests {
    use axum::{
        Extension,
        body::{Body, to_bytes},
        http::{self, header},
    };
    use hyper::service::Service;
    use hyper_util::service::TowerToHyperService;

    use super::*;
    use crate::{
        config::{Config, Flags},
        http::{Process, gate::Peer},
        node::Node,
    };

    async fn ask(app: &App, peer: Peer, method: &str, uri: &str) -> (http::response::Parts, Value) {
        let service = TowerToHyperService::new(router(app.clone()).layer(Extension(peer)));
        let request = http::Request::builder().method(&*method.to_uppercase()).uri(uri).body(Body::empty());
        let (head, body) = service.call(request.unwrap()).await.unwrap().into_parts();
        let body: Value = serde_json::from_slice(&to_bytes(body, usize::MAX).await.unwrap()).unwrap_or_default();
        (head, body.get("error").unwrap_or(&body).clone())
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn the_router_serves_what_is_described() {
        let folder = tempfile::tempdir().unwrap();
        let config = Config::load(Flags { data_dir: Some(folder.path().into()), ..Flags::default() }).unwrap();
        let process = Process { url: None, background: false, binary: String::new() };
        let app = App::new(Node::start(config).await.unwrap(), process);
        let (_, document) = ask(&app, Peer::Owner, "get", "/api/v1/openapi.json").await;

        for (path, operations) in document["paths"].as_object().unwrap() {
            let (uri, operations) = (path.replace(['{', '}'], ""), operations.as_object().unwrap());
            let (head, error) = ask(&app, Peer::Owner, "delete", &uri).await;
            assert_eq!((head.status.as_u16(), error["code"].as_str()), (405, Some("invalid_command")), "{path}");
            let allowed = head.headers[header::ALLOW].to_str().unwrap().to_lowercase();
            assert!(allowed.split(',').filter(|method| *method != "head").eq(operations.keys()), "{path}: {allowed}");

            for (method, operation) in operations {
                let (head, _) = ask(&app, Peer::Anyone, method, &uri).await;
                if operation.get("security").is_some() {
                    assert_eq!(head.status, StatusCode::OK, "{path}");
                    continue;
                }
                assert_eq!(head.status, StatusCode::UNAUTHORIZED, "{path}");
                let (_, error) = ask(&app, Peer::Owner, method, &format!("{uri}?misspelt=1")).await;
                let message = error["message"].as_str().unwrap();
                assert!(message.contains("`misspelt`"), "{path}: {message}");
                for parameter in operation["parameters"].as_array().unwrap().iter().filter(|it| it["in"] == "query") {
                    assert!(message.contains(parameter["name"].as_str().unwrap()), "{path}: {message}");
                }
            }
        }
        // The test of who may do what goes by the description, so no route may stay out of it.
        let served = format!("{:?}", router(app.clone()));
        let served = Vec::from_iter(served.split('"').filter(|part| part.starts_with('/')));
        let is_described = |path: &str| ["paths", "x-e2b-paths"].iter().any(|list| document[list].get(path).is_some());
        let is_axums = |path: &str| path == "/" || path.contains("__private__");
        let undescribed = served.into_iter().filter(|path| !is_described(path) && !is_axums(path));
        assert_eq!(std::collections::BTreeSet::from_iter(undescribed), [relay::PEER_COMMANDS].into());
        assert_eq!(ask(&app, Peer::Owner, "get", "/api/v1/agent").await.1["code"], "not_found");
        app.node.shutdown().await;
    }

    #[test]
    fn every_reference_resolves() {
        let document = api().into_document();
        let text = document.to_string();
        let references: Vec<_> = text.split("\"$ref\":\"#").skip(1).filter_map(|rest| rest.split('"').next()).collect();
        assert!(references.contains(&"/components/schemas/AgentView"));
        references.iter().for_each(|path| assert!(document.pointer(path).is_some(), "{path}"));
    }

    #[test]
    fn the_manual_names_every_route() {
        for path in api().into_document()["paths"].as_object().unwrap().keys() {
            assert!(
                include_str!("../../docs/api.md").contains(path.trim_start_matches(API)),
                "docs/api.md lacks {path}"
            );
        }
    }
}
