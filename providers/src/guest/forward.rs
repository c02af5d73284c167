//! Passing a client's own requests on to a sandbox, in flat memory both ways.

use std::{error::Error, io};

use bytes::Bytes;
use godel_guest::wire::{self, Fault, route};
use http_body_util::BodyExt;
use hyper::{
    HeaderMap, Request, Response, Uri, Version,
    header::{self, HeaderValue},
};

use super::{Body, Guest, GuestError, transport::Answer};

type BoxError = Box<dyn Error + Send + Sync>;

impl Guest {
    /// One request of E2B's protocol, and the guest's answer whatever its status. It waits as long as
    /// the guest takes, and dropping the future or the answer's body closes the connection.
    ///
    /// The lease and Godel's other calls cannot be reached this way.
    pub async fn forward<B>(&self, request: Request<B>) -> Result<Response<Body>, GuestError>
    where
        B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let path = request.uri().path();
        if !route::is_e2bs(path) {
            return Err(Fault::new(wire::Code::Unimplemented, format_args!("{path} is not supported")).into());
        }
        let mut response = self.address.exchange(for_next_hop(request)).await?;
        drop_hop_headers(response.headers_mut());
        Ok(response.map(Answer::into_body))
    }
}

fn for_next_hop<B>(mut request: Request<B>) -> Request<Body>
where
    B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    *request.uri_mut() = request.uri().path_and_query().cloned().map_or_else(Uri::default, Uri::from);
    *request.version_mut() = Version::HTTP_11;
    drop_hop_headers(request.headers_mut());
    request.headers_mut().entry(header::HOST).or_insert(HeaderValue::from_static("sandbox"));
    request.map(|body| body.map_err(io::Error::other).boxed_unsync())
}

/// Those that describe one connection, and not the message.
fn drop_hop_headers(headers: &mut HeaderMap) {
    for name in ["connection", "expect", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"] {
        headers.remove(name);
    }
}
