//! Which proxy the environment names for a server.
//!
//! ureq's own reading skips a variable that it cannot parse, and matches no subdomain in `NO_PROXY`.

use std::net::IpAddr;

use ureq::Proxy;

/// The proxy, with the name of the variable that gave it. `lookup` reads the environment.
pub(super) fn select(
    scheme: &str,
    host: &str,
    lookup: impl Fn(&str) -> Option<String>,
) -> Result<Option<(String, Proxy)>, String> {
    let variable = |prefix: &str| {
        let name = format!("{prefix}_proxy");
        let names = [name.clone(), name.to_uppercase()].into_iter();
        let mut set = names.filter_map(|name| Some((lookup(&name)?, name)));
        set.find(|(value, _)| !value.trim().is_empty())
    };
    let host = normalise(host);
    let is_local = host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
    if is_local || variable("no").is_some_and(|(list, _)| is_listed(&host, &list)) {
        return Ok(None);
    }
    // curl would not use the other scheme's proxy, but a user who set one expects no direct traffic.
    let Some((url, name)) = [scheme, "all", "https", "http"].into_iter().find_map(variable) else {
        return Ok(None);
    };
    // The value is not quoted, since it may hold a password.
    match Proxy::new(url.trim()) {
        Ok(proxy) if !proxy.host().is_empty() && has_valid_port(&proxy) => Ok(Some((name, proxy))),
        _ => Err(format!(
            "{name} is not the URL of an http, https, socks4, socks4a, socks5 or socks5h proxy; \
             correct it, or add {host} to NO_PROXY"
        )),
    }
}

/// ureq takes the scheme's default in place of a port that it cannot read.
fn has_valid_port(proxy: &Proxy) -> bool {
    let authority = proxy.uri().authority();
    authority.is_some_and(|it| it.port_u16().is_some() || it.as_str().ends_with(it.host()))
}

fn normalise(host: &str) -> String {
    host.trim_matches(['[', ']', '.']).to_ascii_lowercase()
}

/// A name matches itself and its subdomains. An address matches itself, or a CIDR block.
fn is_listed(host: &str, list: &str) -> bool {
    list.split([',', ' ', '\t']).any(|entry| match host.parse() {
        _ if entry == "*" => true,
        Ok(address) => is_in_block(address, entry).unwrap_or(false),
        Err(_) => {
            let domain = normalise(entry.trim_start_matches("*."));
            host == domain || host.ends_with(&format!(".{domain}"))
        }
    })
}

fn is_in_block(address: IpAddr, block: &str) -> Option<bool> {
    let (network, prefix) = block.split_once('/').map_or((block, None), |(a, b)| (a, Some(b)));
    let (difference, bits) = match (address, normalise(network).parse().ok()?) {
        (IpAddr::V4(a), IpAddr::V4(b)) => (u128::from(a.to_bits() ^ b.to_bits()) << 96, 32),
        (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits(), 128),
        _ => return None,
    };
    let prefix = prefix.map_or(Ok(bits), str::parse).ok().filter(|prefix| *prefix <= bits)?;
    Some(difference.leading_zeros() >= prefix)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The variable that is used, or the error.
    fn chosen(host: &str, variables: &[(&str, &str)]) -> Result<Option<String>, String> {
        let lookup = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.into());
        Ok(select("https", host, lookup)?.map(|(name, _)| name))
    }

    #[test]
    fn the_most_specific_variable_is_used() {
        let names = ["https_proxy", "HTTPS_PROXY", "all_proxy", "ALL_PROXY", "HTTP_PROXY"];
        for first in 0..names.len() {
            let value = |index| if index < first { "" } else { "socks5h://proxy.test" };
            let set: Vec<_> = names.iter().enumerate().map(|(i, name)| (*name, value(i))).collect();
            assert_eq!(chosen("api.test", &set), Ok(Some(names[first].to_owned())));
            for local in ["localhost", "127.0.0.2", "[::1]"] {
                assert_eq!(chosen(local, &set), Ok(None));
            }
        }
        assert_eq!(chosen("api.test", &[]), Ok(None));
    }

    #[test]
    fn a_proxy_that_cannot_be_used_is_an_error() {
        for url in ["ftp://u:secret@proxy.test", "http://a b", "http://proxy.test:99999", "/x"] {
            let set = [("HTTPS_PROXY", url), ("ALL_PROXY", "proxy.test:3128")];
            let error = chosen("api.test", &set).unwrap_err();
            assert!(error.starts_with("HTTPS_PROXY is not") && !error.contains("secret"));
        }
    }

    #[test]
    fn no_proxy_matches_as_in_curl() {
        for (host, list, is_direct) in [
            ("api.example.test", "example.test", true),
            ("example.test", ".example.test", true),
            ("API.example.test.", "other.test, Example.Test.", true),
            ("api.example.test", "*.example.test", true),
            ("api.example.test", "*", true),
            ("badexample.test", "example.test", false),
            ("example.test", "api.example.test", false),
            ("example.test", "other.test,, .", false),
            ("10.1.2.3", "10.1.2.3", true),
            ("10.1.2.3", "10.0.0.0/8", true),
            ("10.1.2.3", "10.1.2.4,2.3,10.1.3.0/24,10.1.2.3/33,::/0", false),
            ("[fd00::1]", "fd00::/8", true),
            ("[fd00::1]", "fd00::2", false),
        ] {
            let proxy = chosen(host, &[("ALL_PROXY", "proxy.test"), ("NO_PROXY", list)]);
            assert_eq!(proxy.unwrap().is_none(), is_direct, "{host} in {list}");
        }
    }
}
