//! What a request is answered with.

use oxhttp::model::StatusCode;
use serde_json::{Value, json};

use crate::Error;
use crate::document::chart::{self, Chart};
use crate::report::pictures::Captioned;

pub type Reply<T = Value> = Result<T, Refusal>;

/// It reaches the page as `{error, fix}`.
pub struct Refusal {
    pub status: StatusCode,
    pub error: Error,
}

impl Refusal {
    pub fn missing(what: impl std::fmt::Display) -> Self {
        Self { status: StatusCode::NOT_FOUND, error: Error::new(format!("there is no {what}")) }
    }

    /// The page asks the user, and may then repeat the request with the answer.
    pub fn question(error: Error) -> Self {
        Self { status: StatusCode::PRECONDITION_REQUIRED, error }
    }

    pub fn busy(error: Error) -> Self {
        Self { status: StatusCode::CONFLICT, error }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { status: StatusCode::BAD_REQUEST, error }
    }
}

pub fn problem(error: &Error) -> Value {
    json!({ "error": error.cause, "fix": error.fix })
}

/// Pictures and charts travel as `{src, caption}`, drawn by the code that draws the reports.
pub fn picture((image, caption): &Captioned) -> crate::Result<Value> {
    Ok(json!({ "src": chart::embedded(image)?, "caption": caption }))
}

pub fn pictures(all: &[Captioned]) -> crate::Result<Value> {
    all.iter().map(picture).collect()
}

pub fn charts(all: &[Chart]) -> crate::Result<Value> {
    all.iter().map(|chart| Ok(json!({ "src": chart.embedded()?, "caption": chart.title }))).collect()
}
