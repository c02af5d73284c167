//! Failures, in Connect's terms.

use std::{fmt, io};

use hyper::StatusCode;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub code: Code,
    #[serde(default)]
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    InvalidArgument,
    /// The sandbox has no such user.
    Unauthenticated,
    PermissionDenied,
    NotFound,
    AlreadyExists,
    /// The sandbox is stopping, or the command takes no input.
    FailedPrecondition,
    /// The sandbox's disk is full.
    ResourceExhausted,
    Unimplemented,
    /// Too much is going on at once.
    Unavailable,
    DeadlineExceeded,
    #[serde(other)]
    Internal,
}

impl Code {
    const STATUSES: [(Self, StatusCode); 10] = [
        (Self::InvalidArgument, StatusCode::BAD_REQUEST),
        (Self::Unauthenticated, StatusCode::UNAUTHORIZED),
        (Self::PermissionDenied, StatusCode::FORBIDDEN),
        (Self::NotFound, StatusCode::NOT_FOUND),
        (Self::AlreadyExists, StatusCode::CONFLICT),
        (Self::FailedPrecondition, StatusCode::PRECONDITION_FAILED),
        (Self::ResourceExhausted, StatusCode::INSUFFICIENT_STORAGE),
        (Self::Unimplemented, StatusCode::NOT_IMPLEMENTED),
        (Self::Unavailable, StatusCode::SERVICE_UNAVAILABLE),
        (Self::DeadlineExceeded, StatusCode::GATEWAY_TIMEOUT),
    ];

    pub fn status(self) -> StatusCode {
        Self::STATUSES.iter().find(|pair| pair.0 == self).map_or(StatusCode::INTERNAL_SERVER_ERROR, |pair| pair.1)
    }

    pub fn of_status(status: StatusCode) -> Self {
        Self::STATUSES.iter().find(|pair| pair.1 == status).map_or(Self::Internal, |pair| pair.0)
    }
}

impl Fault {
    pub fn new(code: Code, message: impl fmt::Display) -> Self {
        Self { code, message: message.to_string() }
    }

    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(Code::InvalidArgument, message)
    }

    /// A failure in the sandbox while `doing` something.
    pub fn io(doing: impl fmt::Display, cause: &io::Error) -> Self {
        use io::ErrorKind::*;
        let code = match cause.kind() {
            StorageFull | QuotaExceeded => {
                let fix = "the sandbox's disk is full; remove some files, or give the agent more with --disk";
                return Self::new(Code::ResourceExhausted, format_args!("cannot {doing}: {fix}"));
            }
            NotFound => Code::NotFound,
            AlreadyExists | DirectoryNotEmpty => Code::AlreadyExists,
            PermissionDenied | ReadOnlyFilesystem => Code::PermissionDenied,
            InvalidInput | InvalidData | InvalidFilename | IsADirectory | NotADirectory | CrossesDevices
            | UnexpectedEof | FileTooLarge => Code::InvalidArgument,
            WouldBlock => Code::Unavailable,
            _ => Code::Internal,
        };
        Self::new(code, format_args!("cannot {doing}: {cause}"))
    }
}
