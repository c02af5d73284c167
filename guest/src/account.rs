//! Whom a client asks to act as. A sandbox has one account.

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::http::request::Parts;

use crate::{
    http::{header, query},
    wire::{Code, Fault},
};

/// A real root would need a second user id, or the namespaces that the seccomp filter keeps from
/// the workload. So `root` is accepted only where `user` is root already: unconfined, under a root node.
pub fn check(head: &Parts) -> Result<(), Fault> {
    let refuse = |message| Err(Fault::new(Code::Unauthenticated, message));
    match named(head)?.as_deref() {
        None | Some("" | "user") => Ok(()),
        Some("root") if rustix::process::geteuid().is_root() => Ok(()),
        Some("root") => refuse(
            "nobody can be root in this sandbox; leave the user out to act as `user`, who owns /home/user and /tmp"
                .to_owned(),
        ),
        Some(other) => refuse(format!("the sandbox has no user {other:?}; its only account is `user`")),
    }
}

fn named(head: &Parts) -> Result<Option<String>, Fault> {
    let Some(basic) = header(&head.headers, "authorization").strip_prefix("Basic ") else {
        return query(&head.uri, "username");
    };
    let credentials = BASE64_STANDARD.decode(basic).map_err(|_| Fault::invalid("the user's name is not in base64"))?;
    Ok(String::from_utf8_lossy(&credentials).split(':').next().map(str::to_owned))
}
