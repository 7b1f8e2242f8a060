//! Browser origins, as people list them in a setting or a manifest.

use http::Uri;

/// The origin as a browser would send it, or `*`. An error says why it is neither.
pub fn parse_origin(entry: &str) -> Result<String, String> {
    let origin = entry.trim_end_matches('/').to_ascii_lowercase();
    let is_origin =
        |uri: Uri| uri.scheme().is_some() && uri.path_and_query().is_none_or(|it| it == "/");
    if origin != "*" && (origin.contains(['*', ',']) || !origin.parse().is_ok_and(is_origin)) {
        return Err(format!("{entry:?} is not * or an origin such as https://app.example"));
    }
    let default_port = if origin.starts_with("https:") { ":443" } else { ":80" };
    Ok(origin.strip_suffix(default_port).unwrap_or(&origin).to_owned())
}
