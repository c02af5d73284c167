//! From HTTP requests to the guest's services, and back.

use std::{convert::Infallible, rc::Rc};

use hyper::{Method, Request, StatusCode, body::Incoming};
use serde_json::json;

use crate::{
    aside,
    files::{self, Form},
    http::{self, Response, json, read_json},
    process,
    server::Sandbox,
    wire::{Code, Empty, Fault, route},
};

pub async fn answer(sandbox: Rc<Sandbox>, request: Request<Incoming>) -> Result<Response, Infallible> {
    let form = if request.uri().path() == route::ARCHIVE { Form::Archive } else { Form::File };
    Ok(match (request.method(), request.uri().path()) {
        (&Method::GET, route::HEALTH) => http::empty(StatusCode::NO_CONTENT),
        (&Method::GET, route::FILES | route::ARCHIVE) => {
            files::download(&sandbox.places, form, &request).await.unwrap_or_else(plain_failure)
        }
        (&Method::POST, route::FILES | route::ARCHIVE) => {
            let uploaded = files::upload(&sandbox.places, form, request).await;
            sandbox.patrols.request();
            uploaded.unwrap_or_else(plain_failure)
        }
        (&Method::POST, route::START) => http::frames(process::start(&sandbox, request).await),
        (&Method::POST, route::CONNECT) => http::frames(process::connect(&sandbox, request).await),
        _ => unary(&sandbox, request).await.unwrap_or_else(|fault| json(fault.code.status(), &fault)),
    })
}

async fn unary(sandbox: &Sandbox, request: Request<Incoming>) -> Result<Response, Fault> {
    let (head, body) = request.into_parts();
    let unknown =
        || Fault::new(Code::Unimplemented, format_args!("{} {} is not supported", head.method, head.uri.path()));
    if head.method != Method::POST {
        return Err(unknown());
    }
    let Sandbox { places, lease, commands, .. } = sandbox;
    let done = |()| ok(Empty {});
    match head.uri.path() {
        route::LIST => Ok(ok(commands.list())),
        route::SEND_INPUT => process::send_input(commands, read_json(body).await?).await.map(done),
        route::CLOSE_STDIN => process::close_stdin(commands, read_json(body).await?).await.map(done),
        route::SEND_SIGNAL => process::send_signal(commands, read_json(body).await?).map(done),
        route::SIGNAL => process::signal_group(commands, read_json(body).await?).map(done),
        route::UPDATE => process::update(commands, read_json(body).await?).map(done),
        route::ACKNOWLEDGE => process::acknowledge(commands, read_json(body).await?).map(done),
        route::RELEASE => read_json(body).await.map(|request| process::release(commands, request)).map(done),
        route::STAT => files::stat(places, read_json(body).await?).await.map(ok),
        route::LIST_DIR => files::list(places, read_json(body).await?).await.map(ok),
        route::MAKE_DIR => files::make_dir(places, read_json(body).await?).await.map(ok),
        route::MOVE => files::rename(places, read_json(body).await?).await.map(ok),
        route::REMOVE => files::remove(places, read_json(body).await?).await.map(done),
        route::READ => Ok(ok(lease.reading())),
        route::LEASE => {
            lease.grant(read_json(body).await?).map_err(|cause| failed("freeze or thaw", &cause))?;
            Ok(ok(lease.reading()))
        }
        route::STOP => {
            lease.stop(read_json(body).await?, &sandbox.reaper).await.map_err(|cause| failed("stop", &cause))?;
            Ok(ok(lease.reading()))
        }
        route::USAGE => {
            let workload = sandbox.workload.clone();
            Ok(ok(aside::surely(move || workload.usage()).await))
        }
        _ => Err(unknown()),
    }
}

fn ok(message: impl serde::Serialize) -> Response {
    json(StatusCode::OK, &message)
}

/// Outside Connect, E2B's errors carry the status as their code.
fn plain_failure(Fault { code, message }: Fault) -> Response {
    json(code.status(), &json!({ "code": code.status().as_u16(), "message": message }))
}

fn failed(verb: &str, cause: &std::io::Error) -> Fault {
    Fault::new(Code::Internal, format_args!("cannot {verb} the sandbox's processes: {cause}"))
}
