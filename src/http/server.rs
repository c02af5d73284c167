//! Accepts connections, on the unix socket and on TCP, until the node stops.

use std::{io, net::SocketAddr, pin::Pin, sync::Arc, time::Duration};

use anyhow::Context;
use axum::Router;
use hyper::{
    Request,
    body::Incoming,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{App, Socket, gate::Peer, routes::router};

/// Also how long an idle connection is kept.
pub const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CONNECTIONS: usize = 16_384;
/// What a stopping node gives its last answers, which a stalled client would hold up for ever.
const FAREWELL: Duration = Duration::from_millis(250);
/// A client whose body was refused may read the refusal only once it has sent the rest.
const LINGER: Duration = Duration::from_secs(5);

pub async fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let refusal = || format!("cannot listen on {address}; choose another address with --listen or GODEL_LISTEN");
    TcpListener::bind(address).await.with_context(refusal)
}

pub async fn serve(app: &App, unix: &Socket, tcp: Option<TcpListener>) {
    let (router, connections) = (router(app.clone()), TaskTracker::new());
    let on_unix = accept_all(|| unix.accept(), &router, Peer::Owner, app, &connections);
    let on_tcp = async {
        let Some(tcp) = tcp else { return };
        let accept = || async {
            let (stream, _) = tcp.accept().await?;
            stream.set_nodelay(true).ok();
            Ok(stream)
        };
        accept_all(accept, &router, Peer::Anyone, app, &connections).await;
    };
    app.stopping.run_until_cancelled(async { tokio::join!(on_unix, on_tcp) }).await;
    connections.close();
    timeout(FAREWELL, connections.wait()).await.ok();
}

async fn accept_all<S, F>(accept: impl Fn() -> F, router: &Router, peer: Peer, app: &App, connections: &TaskTracker)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    F: Future<Output = io::Result<S>>,
{
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        match accept().await {
            Ok(stream) => {
                let conversation = converse(stream, router.clone(), peer, app.stopping.clone());
                connections.spawn(async move { (conversation.await, drop(place)) });
            }
            Err(cause) => {
                tracing::warn!("cannot accept a connection: {cause}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
    peer: Peer,
    stopping: CancellationToken,
) {
    let router = TowerToHyperService::new(router);
    let answer = move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer);
        router.call(request)
    };
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .serve_connection(TokioIo::new(stream), service_fn(answer))
        .with_upgrades();
    match stopping.run_until_cancelled(&mut connection).await {
        None => {
            Pin::new(&mut connection).graceful_shutdown();
            connection.await.ok();
        }
        Some(Ok(())) => {
            // An upgraded connection is no longer ours.
            let Some(mut stream) = connection.into_parts().map(|parts| parts.io.into_inner()) else { return };
            stopping.run_until_cancelled(timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink()))).await;
        }
        Some(Err(_)) => {}
    }
}
