//! How a call to AWS can fail, and the check for an answer that ends early.

use std::error::Error;
use std::time::Duration;

use approver_core::text::causes;
use approver_core::{Unavailable, UnavailableKind};
use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_ec2::config::interceptors::{
    AfterDeserializationInterceptorContextRef, BeforeDeserializationInterceptorContextMut,
};
use aws_sdk_ec2::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_ec2::error::{BoxError, ProvideErrorMetadata, SdkError};
use aws_smithy_types::body::SdkBody;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use jiff::fmt::rfc2822;
use jiff::{SignedDuration, Timestamp};

use super::role::NotAssumed;
use crate::rules::claims::CLOCK_SKEW;

pub(super) const ATTEMPT_DEADLINE: Duration = Duration::from_secs(4);

/// One call, as metrics and IAM name it.
#[derive(Clone, Copy)]
pub(super) struct Operation {
    pub(super) service: &'static str,
    pub(super) name: &'static str,
}

/// Why one attempt failed.
#[derive(Debug)]
pub(super) enum Failure {
    Throttled,
    TimedOut,
    Forbidden,
    RoleRefused(String),
    /// Trying again may help.
    Passing(String),
    /// Trying again at once will not.
    Lasting(String),
}

impl Failure {
    pub(super) fn is_throttling(code: &str) -> bool {
        matches!(code, "RequestLimitExceeded" | "Throttling" | "ThrottlingException" | "RequestThrottled")
    }

    /// Whether the call went wrong on AWS's side, as opposed to being refused.
    pub(super) fn is_outage(&self) -> bool {
        matches!(self, Self::TimedOut | Self::Passing(_))
    }

    pub(super) fn not_understood(status: u16) -> Self {
        Self::Passing(format!("an answer with status {status} was not understood"))
    }

    pub(super) fn outcome(&self) -> &'static str {
        match self {
            Self::Throttled => "throttled",
            Self::TimedOut => "timeout",
            Self::Forbidden => "forbidden",
            Self::RoleRefused(_) | Self::Passing(_) | Self::Lasting(_) => "error",
        }
    }

    pub(super) fn explain(&self, Operation { service, name }: Operation) -> Unavailable {
        let kind = match self {
            Self::Forbidden => UnavailableKind::Forbidden,
            Self::RoleRefused(_) => UnavailableKind::IdentityRefused,
            _ => UnavailableKind::Other,
        };
        let message = match self {
            Self::Throttled => format!("AWS is throttling {service}:{name}"),
            Self::TimedOut => format!("{service}:{name} gave no answer in {} s", ATTEMPT_DEADLINE.as_secs()),
            Self::Forbidden => format!("the approver's IAM identity lacks the permission {service}:{name}"),
            Self::RoleRefused(cause) | Self::Passing(cause) | Self::Lasting(cause) => {
                format!("{service}:{name} failed: {cause}")
            }
        };
        Unavailable::of_kind(kind, message)
    }
}

impl<E: ProvideErrorMetadata + Error + 'static> From<SdkError<E>> for Failure {
    fn from(error: SdkError<E>) -> Self {
        let chain = || std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
        if let Some(cause) = chain().find(|cause| cause.is::<NotAssumed>()) {
            return Self::RoleRefused(cause.to_string());
        }
        if let Some(cause) = chain().find(|cause| cause.is::<CredentialsError>()) {
            return Self::Lasting(format!("found no AWS credentials ({})", causes(cause)));
        }
        if let Some(cause) = chain().find(|cause| cause.is::<EndedEarly>() || cause.is::<TooLong>()) {
            return Self::Passing(cause.to_string());
        }
        let status = error.raw_response().map(|response| response.status().as_u16());
        let said = |code: &str| format!("{code}: {}", error.message().unwrap_or_default());
        match (error.code(), status) {
            (Some(code), _) if Self::is_throttling(code) => Self::Throttled,
            (_, Some(429)) => Self::Throttled,
            (Some("UnauthorizedOperation" | "AccessDenied" | "AccessDeniedException"), _) => Self::Forbidden,
            (Some(code), Some(400..500)) => Self::Lasting(match advice(code, clock_ahead_of_ours(&error)) {
                Some(advice) => format!("{advice} ({})", said(code)),
                None => said(code),
            }),
            (Some(code), _) => Self::Passing(said(code)),
            (None, Some(status)) => Self::not_understood(status),
            (None, None) => Self::Passing(causes(&error)),
        }
    }
}

fn clock_ahead_of_ours<E>(error: &SdkError<E>) -> Option<SignedDuration> {
    let theirs = rfc2822::parse(error.raw_response()?.headers().get("date")?).ok()?;
    Some(theirs.timestamp().duration_since(Timestamp::now()))
}

/// A wrong clock gets the same codes as wrong credentials, so it is told by the date of the answer.
fn advice(code: &str, ahead: Option<SignedDuration>) -> Option<String> {
    let fault = match code {
        "ExpiredToken" | "ExpiredTokenException" | "RequestExpired" => "have expired; renew them",
        "AuthFailure" | "InvalidClientTokenId" | "SignatureDoesNotMatch" => "are not valid in this region",
        _ => return None,
    };
    Some(match ahead.filter(|ahead| ahead.abs() >= CLOCK_SKEW) {
        Some(ahead) => format!(
            "this machine's clock is {:.0} minutes {}; set it right",
            ahead.abs().as_secs_f64() / 60.0,
            if ahead.is_positive() { "slow" } else { "fast" }
        ),
        None => format!("the AWS credentials {fault}"),
    })
}

/// An answer whose root element is never closed.
#[derive(Debug, thiserror::Error)]
#[error("an answer was not understood: it ends before its closing tag")]
pub(super) struct EndedEarly;

/// XML parsers hand back what they have read of a document that ends early, so that `10.77.0.15`
/// can become `10.77.0.1`. Every root is named `…Response`, and nothing inside one is.
pub(super) fn check_whole(xml: &[u8]) -> Result<(), EndedEarly> {
    let last_tag = xml.trim_ascii_end().rsplit(|&byte| byte == b'<').next().unwrap_or_default();
    if last_tag.starts_with(b"/") && last_tag.ends_with(b"Response>") { Ok(()) } else { Err(EndedEarly) }
}

/// Three times a full batch of instances with 750 addresses each.
const MAX_ANSWER_BYTES: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
#[error("an answer is over {} MiB", MAX_ANSWER_BYTES >> 20)]
struct TooLong;

/// Bounds every answer of an SDK client, and applies [`check_whole`] to each that claims success.
#[derive(Debug)]
pub(super) struct WholeAnswers;

impl Intercept for WholeAnswers {
    fn name(&self) -> &'static str {
        "WholeAnswers"
    }

    fn modify_before_deserialization(
        &self,
        context: &mut BeforeDeserializationInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let state_limit = |error: BoxError| if error.is::<LengthLimitError>() { TooLong.into() } else { error };
        let limited = Limited::new(context.response_mut().take_body(), MAX_ANSWER_BYTES).map_err(state_limit);
        *context.response_mut().body_mut() = SdkBody::from_body_1_x(limited);
        Ok(())
    }

    fn read_after_deserialization(
        &self,
        context: &AfterDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let response = context.response();
        // A body that could not be read has an error of its own.
        if let Some(body) = response.body().bytes().filter(|_| response.status().is_success()) {
            check_whole(body)?;
        }
        Ok(())
    }
}

#[test]
fn no_proper_prefix_of_an_answer_is_whole() {
    let answer = b"<AResponse><a>10.77.0.15</a><ResponseMetadata></ResponseMetadata></AResponse>";
    assert!(check_whole(answer).is_ok() && check_whole(&[answer, &b"\r\n"[..]].concat()).is_ok());
    assert!((0..answer.len()).all(|length| check_whole(&answer[..length]).is_err()));
}
