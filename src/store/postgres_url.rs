//! Reads a Postgres URL as libpq would, or refuses it by name. The driver alone ignores what it does not know, a
//! misspelt `sslmode` included.

use std::{path::PathBuf, str::FromStr, time::Duration};

use percent_encoding::percent_decode_str;
use sqlx::postgres::{PgConnectOptions, PgSslMode};

/// The driver reads these as libpq does.
const PASSED_ON: [&str; 8] = ["host", "hostaddr", "port", "dbname", "user", "password", "application_name", "options"];
const READ_HERE: [&str; 5] = ["sslmode", "sslrootcert", "sslcert", "sslkey", "connect_timeout"];
/// With these values they ask for nothing that is not done anyway.
const IDLE: [(&str, &[&str]); 4] = [
    ("channel_binding", &["disable", "prefer"]),
    ("gssencmode", &["disable", "prefer"]),
    ("target_session_attrs", &["any"]),
    ("client_encoding", &["UTF8", "utf8"]),
];
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Settings {
    pub options: PgConnectOptions,
    pub connect_timeout: Duration,
    /// Given if the server must be checked against these authorities, and no others.
    pub roots: Option<PathBuf>,
    pub certificate_and_key: Option<(PathBuf, PathBuf)>,
    pub address: Option<String>,
}

/// No message quotes a value, which may be a piece of the password.
pub(super) fn read(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Settings, String> {
    let malformed =
        || "the Postgres URL is malformed; special characters in a password need percent-encoding".to_owned();
    if has_cut_password(url) || url.contains('#') {
        return Err(malformed());
    }
    let (start, query) = url.split_once('?').unwrap_or((url, ""));
    let parameters = read_query(query)?;
    let given = |key: &str| {
        let in_url = parameters.iter().rfind(|(known, _)| known == key).map(|(_, value)| value.clone());
        in_url.or_else(|| variable(&format!("PG{}", key.to_uppercase()))).filter(|value| !value.is_empty())
    };
    let authority = start.split_once("://").map_or("", |(_, rest)| rest.split('/').next().unwrap_or_default());
    let hosts = authority.rsplit('@').next().map(str::to_owned);
    if [hosts, given("host"), given("hostaddr"), given("port")].iter().flatten().any(|list| list.contains(',')) {
        return Err(
            "the Postgres URL names several hosts, which is not supported; give one that leads to the primary".into()
        );
    }
    // To libpq a plus is a plus, and to the driver a space.
    let options =
        PgConnectOptions::from_str(&format!("{start}?{}", query.replace('+', "%2B"))).map_err(|_| malformed())?;
    let (mode, roots) = trust(given("sslmode"), given("sslrootcert"), variable("HOME"))?;
    let connect_timeout = match given("connect_timeout").map(|seconds| seconds.parse()) {
        None => CONNECT_TIMEOUT,
        Some(Ok(0)) => Duration::from_secs(u32::MAX.into()),
        Some(Ok(seconds)) => Duration::from_secs(u32::max(seconds, 2).into()),
        Some(Err(_)) => return Err("connect_timeout in the Postgres URL must be a whole number of seconds".into()),
    };
    // libpq uses no TLS on a Unix socket.
    let is_local = options.get_socket().is_some() || options.get_host().starts_with('/');
    Ok(Settings {
        options: options.ssl_mode(if is_local { PgSslMode::Disable } else { mode }),
        connect_timeout,
        roots: roots.filter(|_| !is_local),
        certificate_and_key: given("sslcert").map(Into::into).zip(given("sslkey").map(Into::into)),
        address: given("hostaddr"),
    })
}

fn read_query(query: &str) -> Result<Vec<(String, String)>, String> {
    let pairs = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| {
        let (key, value) = pair.split_once('=').ok_or("a parameter of the Postgres URL has no `=`")?;
        let [key, value] = [key, value].map(|text| percent_decode_str(text).decode_utf8_lossy().into_owned());
        match IDLE.iter().find(|(idle, _)| *idle == key) {
            Some((_, values)) if !values.contains(&&*value) => {
                Err(format!("{key} in the Postgres URL is supported only as {}", values.join(" or ")))
            }
            None if !PASSED_ON.contains(&&*key) && !READ_HERE.contains(&&*key) => {
                let known = [&READ_HERE[..], &PASSED_ON].concat().join(", ");
                Err(format!("the Postgres URL's parameter {key:?} is not one of: {known}"))
            }
            _ if key == "sslmode" && value.parse::<PgSslMode>().is_err() => Err(BAD_MODE.into()),
            _ => Ok((key, value)),
        }
    });
    pairs.collect()
}

const BAD_MODE: &str =
    "sslmode in the Postgres URL, or PGSSLMODE, is not one of: disable, allow, prefer, require, verify-ca, verify-full";

/// How the server is checked, and against which file if not against the system's authorities.
fn trust(
    mode: Option<String>,
    roots: Option<String>,
    home: Option<String>,
) -> Result<(PgSslMode, Option<PathBuf>), String> {
    let mode = mode.map(|mode| mode.parse().map_err(|_| BAD_MODE)).transpose()?;
    if roots.as_deref() == Some("system") {
        return match mode {
            None | Some(PgSslMode::VerifyFull) => Ok((PgSslMode::VerifyFull, None)),
            Some(_) => Err("sslrootcert=system in the Postgres URL needs sslmode=verify-full".into()),
        };
    }
    let usual = || home.map(|home| PathBuf::from(home).join(".postgresql/root.crt")).filter(|file| file.exists());
    match (mode.unwrap_or_default(), roots.map(PathBuf::from).or_else(usual)) {
        (PgSslMode::Require | PgSslMode::VerifyCa, Some(file)) => Ok((PgSslMode::VerifyCa, Some(file))),
        (PgSslMode::VerifyFull, file) => Ok((PgSslMode::VerifyFull, file)),
        (PgSslMode::VerifyCa, None) => {
            Err("sslmode=verify-ca in the Postgres URL needs sslrootcert, or any public certificate would pass".into())
        }
        (unchecked, _) => Ok((unchecked, None)),
    }
}

/// A bare `/`, `?` or `#` in a password ends the URL's authority, and its pieces would be shown as the host, the
/// port and the database.
fn has_cut_password(url: &str) -> bool {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    // A parameter's value, such as a user name, may hold an `@`.
    authority.contains(':') && tail.split('=').next().is_some_and(|start| start.contains('@'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(rest: &str) -> Result<Settings, String> {
        read(&format!("postgres://u@{rest}"), |_| None)
    }

    #[test]
    fn what_libpq_would_read_otherwise_is_refused_by_name() {
        let cases = [
            ("db/x?ssl_mode=verify-full", "ssl_mode"),
            ("db/x?ssl-mode=require", "ssl-mode"),
            ("db/x?sslmode=verify_full", "sslmode"),
            ("db/x?sslmode=verify-ca", "sslrootcert"),
            ("db/x?sslmode=require&sslrootcert=system", "verify-full"),
            ("db/x?sslcrl=revoked.crl", "sslcrl"),
            ("db/x?channel_binding=require", "channel_binding"),
            ("db/x?connect_timeout=soon", "connect_timeout"),
            ("one:5432,two:5432/x", "several hosts"),
            ("one,two/x", "several hosts"),
            ("db/x?host=one,two", "several hosts"),
        ];
        for (rest, named) in cases {
            assert!(settings(rest).err().is_some_and(|fault| fault.contains(named)), "{rest}");
        }
        let misspelt = read("postgres://db/x", |name| (name == "PGSSLMODE").then(|| "verify".into()));
        assert!(misspelt.is_err_and(|fault| fault.contains("PGSSLMODE")));
    }

    #[test]
    fn a_root_certificate_makes_require_check_the_server() {
        let read = settings("db/x?sslmode=require&sslrootcert=a+b.crt&application_name=c+d&connect_timeout=3").unwrap();
        assert!(matches!(read.options.get_ssl_mode(), PgSslMode::VerifyCa));
        assert_eq!((read.roots, read.connect_timeout.as_secs()), (Some("a+b.crt".into()), 3));
        assert_eq!(read.options.get_application_name(), Some("c+d"));
    }
}
