//! From a request to the function that answers it. Only the studio's own page is promised these.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::str::FromStr;

use oxhttp::model::{Body, Request, StatusCode};

use super::Studio;
use super::board::Starter;
use super::reply::{Refusal, Reply};
use crate::{Error, Result, limits};

struct Query(HashMap<String, String>);

impl Query {
    fn optional<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let parse =
            |text: &String| text.parse().map_err(|_| Error::usage(format!("`{name}` cannot be {text}")));
        self.0.get(name).map(parse).transpose()
    }

    fn get<T: FromStr>(&self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| Error::usage(format!("the request has no `{name}`")))
    }
}

fn body(request: &mut Request<Body>) -> Reply<Vec<u8>> {
    let (limit, mut bytes) = (limits::UPLOAD_BYTES as u64, Vec::new());
    let is_announced = request.body().len().is_some_and(|length| length > limit);
    if !is_announced {
        let read = request.body_mut().take(limit + 1).read_to_end(&mut bytes);
        read.map_err(|cause| Error::new(format!("the upload broke off: {cause}")))?;
    }
    if is_announced || bytes.len() as u64 > limit {
        let error =
            Error::new(format!("the upload is over the limit of {} MiB", limit >> 20)).fix("Scale it down.");
        return Err(Refusal { status: StatusCode::PAYLOAD_TOO_LARGE, error });
    }
    Ok(bytes)
}

/// A JSON object of flags and their values, as text.
fn flags(body: &[u8]) -> Result<Vec<(String, String)>> {
    let flags = serde_json::from_slice::<BTreeMap<String, String>>(body);
    Ok(flags
        .map_err(|cause| Error::usage(format!("the settings cannot be read: {cause}")))?
        .into_iter()
        .collect())
}

pub fn answer(studio: &Studio, request: &mut Request<Body>) -> Reply {
    let query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let (query, body) = (Query(query.into_owned().collect()), body(request)?);
    let text = |name: &str| query.get::<String>(name);
    let model = || studio.open(&text("model")?);
    let tab = query.optional::<String>("tab")?.unwrap_or("no tab".into());
    let starter = Starter { tab: &tab, may_drop: query.optional("may_drop")? == Some(true) };
    Ok(match (request.method().as_str(), request.uri().path()) {
        ("GET", "/api/studio") => studio.overview()?,
        ("GET", "/api/models") => studio.list()?,

        ("POST", "/api/read") => {
            model()?.read(&query.optional("name")?.unwrap_or("the picture".to_owned()), &body)?
        }
        ("POST", "/api/explain") => model()?.explain(&body)?,
        ("GET", "/api/example") => studio.example(model()?.as_ref(), query.get("nth")?)?,

        ("GET", "/api/inspect") => studio.inspect(&text("model")?)?,
        ("GET", "/api/samples") => studio.samples(
            model()?.as_ref(),
            [query.get("label")?, query.get("predicted")?],
            query.get("from")?,
        )?,

        ("POST", "/api/train") => studio.train(starter, flags(&body)?)?,
        ("POST", "/api/teach") => studio.teach(starter, model()?, flags(&body)?)?,
        ("POST", "/api/stop") => studio.stop(),
        ("POST", "/api/keep") => studio.keep(query.get("run")?)?,
        ("POST", "/api/leave") => studio.leave(&tab),
        ("GET", "/api/board") => studio.board(&tab),
        ("GET", "/api/curves") => {
            let others = query.optional::<String>("others")?.unwrap_or_default();
            let others: Vec<usize> = others.split(',').filter_map(|number| number.parse().ok()).collect();
            studio.curves(query.get("run")?, &others)?
        }
        ("GET", "/api/frame") => studio.frame(query.get("run")?, query.get("nth")?)?,

        ("GET", "/api/drawings") => studio.drawings.show(model()?.as_ref())?,
        ("POST", "/api/drawings") => studio.drawings.add(&model()?.model, query.get("class")?, &body)?,
        ("POST", "/api/drawings/remove") => studio.drawings.remove(&text("name")?)?,
        ("POST", "/api/drawings/restore") => studio.drawings.restore(&text("name")?)?,
        (method, path) => return Err(Refusal::missing(format!("{method} {path}"))),
    })
}
