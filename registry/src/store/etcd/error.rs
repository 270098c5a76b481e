//! What an error of etcd's means.

use tonic::Code;

use crate::store::Error;

/// An ended lease, a key that the user may not use, a full database, or a compacted revision. A failover would only
/// interrupt other requests.
pub(super) fn is_same_on_every_member(error: &etcd_client::Error) -> bool {
    let codes = [Code::NotFound, Code::PermissionDenied, Code::ResourceExhausted, Code::OutOfRange];
    codes.into_iter().any(|code| has_code(error, code))
}

/// etcd gives its login errors a general code, so only their text identifies them.
fn is_access_denied(status: &tonic::Status) -> bool {
    status.code() == Code::PermissionDenied
        || status.message().contains("authentication failed")
        || status.message().contains("user name is empty")
}

fn root_cause(status: &tonic::Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |cause| cause.source());
    match causes.last() {
        Some(cause) => cause.to_string(),
        None => status.message().to_owned(),
    }
}

pub(super) fn store_error(endpoint: &str, error: etcd_client::Error) -> Error {
    match error {
        etcd_client::Error::GRpcStatus(status) => {
            let message = format!("etcd at {endpoint}: {}", root_cause(&status));
            if is_access_denied(&status) { Error::Unusable(message) } else { Error::Unavailable(message) }
        }
        etcd_client::Error::InvalidUri(_) | etcd_client::Error::InvalidArgs(_) => {
            Error::Unusable(format!("etcd at {endpoint}: {error}"))
        }
        error => {
            Error::Unavailable(format!("etcd at {endpoint}: {}", hivemesh_addon_core::Error::from(error)))
        }
    }
}

pub(super) fn has_code(error: &etcd_client::Error, code: Code) -> bool {
    matches!(error, etcd_client::Error::GRpcStatus(status) if status.code() == code)
}
