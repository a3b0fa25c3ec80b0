//! The [`Reason`]s that are about an instance. All are holds.

use approver_core::Reason;

/// No live instance has the name or id, or the verdict needs a DNS name that is still empty.
pub const INSTANCE_NOT_FOUND: Reason = Reason::INSTANCE_NOT_FOUND;
/// No `allow` entry admits the instance.
pub const INSTANCE_NOT_ALLOWED: Reason = Reason::INSTANCE_NOT_ALLOWED;
/// More than one admitted instance has the name.
pub const INSTANCE_AMBIGUOUS: Reason = Reason::INSTANCE_AMBIGUOUS;
/// The instance is stopped, in a warm pool, or on its way out.
pub const INSTANCE_NOT_ACTIVE: Reason = Reason::INSTANCE_NOT_ACTIVE;
/// A shared token was used too long after the instance's launch.
pub const LAUNCH_WINDOW_PASSED: Reason = Reason::LAUNCH_WINDOW_PASSED;
/// A request that names no instance id was filed before the instance of its name was launched.
pub const REQUEST_PREDATES_INSTANCE: Reason = Reason::REQUEST_PREDATES_INSTANCE;
