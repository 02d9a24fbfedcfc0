//! Puts instant queries to a Prometheus server. A password or a token goes into one header, and into no message.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    io::{self, IsTerminal},
    sync::Arc,
    time::Duration,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use cgflex_core::{
    model::Problem,
    report::fleet::{Prometheus, Refusal, Series},
};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use ureq::{
    Agent,
    http::{HeaderValue, StatusCode, Uri, header::AUTHORIZATION},
    tls::{RootCerts, TlsConfig},
};

const TOKEN_VARIABLE: &str = "CGFLEX_PROMETHEUS_TOKEN";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// Longer than Prometheus's own limit, so that its refusal is heard.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(150);
const MOST_BYTES: u64 = 256 << 20;

pub struct Server {
    agent: Agent,
    /// Without credentials or parameters, so that it can be shown.
    address: String,
    /// Those of the URL, such as `?dedup=true`.
    parameters: String,
    authorization: Option<HeaderValue>,
    /// The server's own, such as that part of a store did not answer.
    pub warnings: BTreeSet<String>,
}

#[derive(Deserialize)]
struct Answer {
    data: Option<Data>,
    #[serde(default)]
    error: String,
    #[serde(default)]
    warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Data {
    result: Vec<Sample>,
}

#[derive(Deserialize)]
struct Sample {
    metric: BTreeMap<String, String>,
    value: (f64, String),
}

impl Server {
    pub fn at(url: &str) -> Result<Self, Problem> {
        let invalid = || {
            let remedy = "write it like https://user:password@host:9090/prefix, and percent-encode the password";
            Problem::new("--prometheus is not an http or https URL", remedy)
        };
        let uri: Uri = url.parse().map_err(|_| invalid())?;
        let scheme = uri.scheme_str().filter(|it| ["http", "https"].contains(it)).ok_or_else(invalid)?;
        let authority = uri.authority().ok_or_else(invalid)?.as_str();
        // A slash in a password ends the authority early, and what follows would be shown as a path.
        if url.matches('@').count() > authority.matches('@').count() {
            return Err(invalid());
        }
        let (credentials, host) = authority.rsplit_once('@').map_or((None, authority), |it| (Some(it.0), it.1));
        #[allow(deprecated, reason = "the Kubernetes client uses ring too, and one library of ciphers is enough")]
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .max_redirects(0)
            .user_agent(concat!("cgflex/", env!("CARGO_PKG_VERSION")))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_global(Some(ANSWER_TIMEOUT));
        Ok(Self {
            agent: config.build().into(),
            address: format!("{scheme}://{host}{}", uri.path().trim_end_matches('/')),
            parameters: uri.query().map(|query| format!("?{query}")).unwrap_or_default(),
            authorization: authorization(credentials)?,
            warnings: BTreeSet::new(),
        })
    }

    fn post(&self, form: Vec<(&str, String)>) -> Result<(StatusCode, Vec<u8>), ureq::Error> {
        let mut request = self.agent.post(format!("{}/api/v1/query{}", self.address, self.parameters));
        if let Some(value) = &self.authorization {
            request = request.header(AUTHORIZATION, value);
        }
        let mut response = request.send_form(form)?;
        Ok((response.status(), response.body_mut().with_config().limit(MOST_BYTES).read_to_vec()?))
    }

    fn unanswered(&self, error: ureq::Error) -> Refusal {
        let remedy = match &error {
            ureq::Error::Timeout(ureq::Timeout::Global) | ureq::Error::BodyExceedsLimit(_) => {
                return Refusal::TooLarge(error.to_string());
            }
            _ if error.to_string().contains("certificate") => {
                "if it has an authority of its own, name that one's certificate in SSL_CERT_FILE"
            }
            _ => "check --prometheus, and that this machine can reach it",
        };
        Refusal::Failed(Problem::new(format!("cannot ask {} ({error})", self.address), remedy))
    }

    /// `words` are Prometheus's own. Any other body is left out, since a proxy may echo the request in it.
    fn refused(&self, status: StatusCode, words: &str) -> Refusal {
        let said = if words.is_empty() { status.to_string() } else { format!("{status}: {words:.300}") };
        let remedy = match status.as_u16() {
            413 | 422 | 504 => return Refusal::TooLarge(said),
            503 if words.contains("timed out") => return Refusal::TooLarge(said),
            401 | 403 if self.authorization.is_some() => "check the password or the token".to_owned(),
            401 | 403 => format!("put user:password@ in the URL, or a bearer token in {TOKEN_VARIABLE}"),
            300..=399 => "give the URL that it redirects to, or credentials if that is a login page".to_owned(),
            429 | 500.. => "try again when it is ready and less busy".to_owned(),
            _ => "give the URL of a Prometheus, with any path prefix and without /api/v1".to_owned(),
        };
        Refusal::Failed(Problem::new(format!("{} gave no series ({said})", self.address), remedy))
    }
}

fn authorization(credentials: Option<&str>) -> Result<Option<HeaderValue>, Problem> {
    let token = env::var(TOKEN_VARIABLE).ok().filter(|token| !token.trim().is_empty());
    let text = match (credentials, token) {
        (None, None) => return Ok(None),
        (None, Some(token)) => format!("Bearer {}", token.trim()),
        (Some(credentials), None) => {
            let colon = if credentials.contains(':') { "" } else { ":" };
            let decoded = Vec::from_iter(percent_decode_str(credentials).chain(colon.bytes()));
            format!("Basic {}", BASE64_STANDARD.encode(decoded))
        }
        (Some(_), Some(_)) => {
            return Err(Problem::new(format!("both the URL and {TOKEN_VARIABLE} have credentials"), "keep one"));
        }
    };
    let mut value = HeaderValue::try_from(text)
        .map_err(|_| Problem::new(format!("{TOKEN_VARIABLE} has a control character"), "give the token alone"))?;
    value.set_sensitive(true);
    Ok(Some(value))
}

impl Prometheus for Server {
    fn ask(&mut self, query: &str, at_seconds: Option<f64>) -> Result<Vec<Series>, Refusal> {
        log::debug!("asking {query}");
        let form = [("query", query.to_owned())].into_iter().chain(at_seconds.map(|at| ("time", at.to_string())));
        let (status, body) = self.post(form.collect()).map_err(|error| self.unanswered(error))?;
        let answer: Answer = serde_json::from_slice(&body).map_err(|_| self.refused(status, ""))?;
        let data = answer.data.filter(|_| status.is_success()).ok_or_else(|| self.refused(status, &answer.error))?;
        self.warnings.extend(answer.warnings);
        let series = |it: Sample| Some(Series { value: it.value.1.parse().ok()?, labels: it.metric });
        Ok(data.result.into_iter().filter_map(series).collect())
    }

    fn note_progress(&mut self, nodes_done: usize, nodes: usize) {
        if io::stderr().is_terminal() {
            let line = if nodes_done < nodes { format!("{nodes_done} of {nodes} nodes") } else { String::new() };
            eprint!("{line:24}\r");
        }
    }
}
