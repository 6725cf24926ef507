//! One finding about the host.

use anyhow::Result;
use serde::Serialize;

use crate::sandbox::SetupError;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    Ok,
    /// Grading works, with less speed, exactness or choice.
    Weaker,
    /// Grading does not work without a change or a flag.
    Failed,
}

#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Health,
    pub detail: String,
    pub cure: Option<String>,
}

impl Check {
    pub fn ok(name: &'static str, detail: impl Into<String>) -> Self {
        Self {
            name,
            status: Health::Ok,
            detail: detail.into(),
            cure: None,
        }
    }

    /// Returns the check for something that is missing, and that grading can do without.
    pub fn weaker(name: &'static str, detail: impl Into<String>, cure: &str) -> Self {
        Self::ok(name, detail).with_problem(Health::Weaker, cure)
    }

    /// Returns a failed check that gives `error`'s own cause and advice.
    pub fn failed(name: &'static str, error: &anyhow::Error) -> Self {
        let (detail, cure) = match error.downcast_ref::<SetupError>() {
            Some(error) => (error.summary(), error.advice()),
            None => (format!("{error:#}"), None),
        };
        Self {
            name,
            status: Health::Failed,
            detail,
            cure,
        }
    }

    /// Returns the check for a `trial` of something that grading needs. `detail` describes a success.
    pub fn required<T>(name: &'static str, trial: Result<T>, detail: &str) -> Self {
        match trial {
            Ok(_) => Self::ok(name, detail),
            Err(error) => Self::failed(name, &error),
        }
    }

    /// Returns the check for a `trial` of something that grading can do without. `detail` describes a success.
    pub fn optional<T>(name: &'static str, trial: Result<T>, detail: &str, cure: &str) -> Self {
        match trial {
            Ok(_) => Self::ok(name, detail),
            Err(error) => Self::failed(name, &error).with_problem(Health::Weaker, cure),
        }
    }

    pub fn with_problem(self, status: Health, cure: &str) -> Self {
        Self {
            status,
            cure: Some(cure.to_owned()),
            ..self
        }
    }
}
