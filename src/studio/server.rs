//! The socket, who may use it, and the files of the page.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use oxhttp::model::header::{CONTENT_TYPE, HOST, ORIGIN};
use oxhttp::model::{Body, HeaderName, HeaderValue, Method, Request, Response, StatusCode};

use super::reply::{Refusal, Reply, problem};
use super::{Studio, routes};
use crate::{Error, Result};

const HTML: &str = "text/html; charset=utf-8";
const CSS: &str = "text/css; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The path, type and text of each.
const FILES: [(&str, &str, &str); 13] = [
    ("/", HTML, include_str!("page/index.html")),
    ("/report.css", CSS, crate::document::STYLE),
    ("/studio.css", CSS, include_str!("page/studio.css")),
    ("/api.js", SCRIPT, include_str!("page/api.js")),
    ("/dom.js", SCRIPT, include_str!("page/dom.js")),
    ("/draw.js", SCRIPT, include_str!("page/draw.js")),
    ("/inspect.js", SCRIPT, include_str!("page/inspect.js")),
    ("/main.js", SCRIPT, include_str!("page/main.js")),
    ("/models.js", SCRIPT, include_str!("page/models.js")),
    ("/pad.js", SCRIPT, include_str!("page/pad.js")),
    ("/teach.js", SCRIPT, include_str!("page/teach.js")),
    ("/train.js", SCRIPT, include_str!("page/train.js")),
    ("/watch.js", SCRIPT, include_str!("page/watch.js")),
];

const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// A port on loopback, held while the studio gets ready.
pub struct Port(TcpListener);

fn unusable(port: u16, cause: std::io::Error) -> Error {
    let error = match cause.kind() {
        std::io::ErrorKind::AddrInUse => {
            Error::new(format!("port {port} is in use, perhaps by another studio"))
        }
        _ => Error::new(format!("cannot listen on port {port}: {cause}")),
    };
    error.fix("Give another --port; 0 picks a free port.")
}

impl Port {
    pub fn reserve(port: u16) -> Result<Self> {
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map(Self).map_err(|cause| unusable(port, cause))
    }

    /// Answers on other threads until the process ends, and gives the page's address with its token.
    pub fn serve(self, studio: Arc<Studio>) -> Result<String> {
        let address = self.0.local_addr().map_err(|cause| unusable(0, cause))?;
        // The server binds a socket of its own.
        drop(self);
        let token = new_token()?;
        let page = format!("http://{address}/?token={token}");
        let server = oxhttp::Server::new(move |request| respond(&studio, address.port(), &token, request));
        server.bind(address).spawn().map_err(|cause| unusable(address.port(), cause))?;
        Ok(page)
    }
}

fn new_token() -> Result<String> {
    let mut bytes = [0u8; 24];
    getrandom::fill(&mut bytes)
        .map_err(|cause| Error::new(format!("the system gives no random numbers: {cause}")))?;
    Ok(bytes.map(|byte| format!("{byte:02x}")).concat())
}

/// Every user of this computer can reach loopback, so a request must show the token that was printed.
fn check_token(request: &Request<Body>, token: &str) -> Reply<()> {
    // All bytes are compared, so that the time taken says nothing about the token.
    let is_token = |shown: &str| {
        shown.len() == token.len()
            && shown.bytes().zip(token.bytes()).fold(0, |gap, (a, b)| gap | (a ^ b)) == 0
    };
    let mut query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    if query.any(|(name, value)| name == "token" && is_token(&value)) {
        return Ok(());
    }
    let error = Error::new("the address lacks this studio's token")
        .fix("Open the whole address that `studio` printed.");
    Err(Refusal { status: StatusCode::FORBIDDEN, error })
}

fn respond(studio: &Studio, port: u16, token: &str, request: &mut Request<Body>) -> Response<Body> {
    let file = FILES.iter().find(|file| request.method() == Method::GET && file.0 == request.uri().path());
    // Scripts and styles are the same for everyone, and the browser asks for them without the token.
    let is_public = file.is_some_and(|&(_, kind, _)| kind != HTML);
    let allowed = check_sender(request, port, file.is_some())
        .and_then(|()| if is_public { Ok(()) } else { check_token(request, token) });
    let answer = allowed.and_then(|()| match file {
        Some(&(_, kind, text)) => Ok((kind, text.to_owned())),
        None => routes::answer(studio, request).map(|json| ("application/json", json.to_string())),
    });
    let (status, kind, text) = match answer {
        Ok((kind, text)) => (StatusCode::OK, kind, text),
        Err(Refusal { status, error }) => (status, "application/json", problem(&error).to_string()),
    };
    let mut response = Response::new(Body::from(text));
    *response.status_mut() = status;
    let headers =
        HEADERS.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
    response
        .headers_mut()
        .extend(headers.into_iter().chain([(CONTENT_TYPE, HeaderValue::from_static(kind))]));
    response
}

/// Any web site can make a browser call loopback. It then has another `Origin`, or, if it has pointed its
/// own name at loopback, another `Host`. A link from elsewhere may still open the page.
fn check_sender(request: &Request<Body>, port: u16, is_file: bool) -> Reply<()> {
    let headers = request.headers();
    let suffix = if port == 80 { String::new() } else { format!(":{port}") };
    let own = ["127.0.0.1", "localhost"].map(|name| format!("{name}{suffix}"));
    let hosts: Vec<_> = headers.get_all(HOST).iter().collect();
    let is_own = own.iter().any(|host| {
        hosts == [host] && headers.get_all(ORIGIN).iter().all(|origin| *origin == format!("http://{host}"))
    });
    // A picture or a frame on another site has no `Origin`.
    let is_embedded =
        headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none");
    if is_own && (is_file || !is_embedded) {
        return Ok(());
    }
    let error =
        Error::new("the studio answers only its own page").fix("Open the address that `studio` printed.");
    Err(Refusal { status: StatusCode::FORBIDDEN, error })
}
