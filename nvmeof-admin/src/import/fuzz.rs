//! A way into the conversion for fuzzers. It touches no file.

use super::convert::{self, Machine, Storage};

/// Has every kind of storage, chosen by the length of the path.
struct Imaginary;

impl Machine for Imaginary {
    fn storage(&self, path: &str) -> Storage {
        [Storage::File(Some(1024)), Storage::File(None), Storage::Unknown, Storage::Device]
            [path.len() % 4]
    }

    fn key(&self, path: &str) -> Result<String, String> {
        Ok(String::from(match path.contains("tls") {
            true => "NVMeTLSkey-1:01:VRLbtnN9AQb2WXW3c9+wEf/DRLz0QuLdbYvEhwtdWwNf9LrZ:",
            false => "DHHC-1:00:ia6zGodOr4SEG0Zzaw398rpY0wqipUWj4jWjUh4HWUz6aQ2n:",
        }))
    }

    fn buffers_devices(&self) -> bool {
        true
    }
}

/// Imports the JSON of nvmetcli or of SPDK, and says whether the server would take the result.
///
/// # Panics
/// If the result is not TOML, or a message has a control character.
pub fn import(json: &[u8]) -> bool {
    let assert_plain = |text: String| assert!(!text.contains(char::is_control), "{text:?}");
    let imported = convert::json(json, &Imaginary).map_err(|it| assert_plain(it.to_string()));
    let imported = imported.or_else(|()| convert::spdk::json(json, &[], &Imaginary));
    let Ok(imported) = imported.map_err(|it| assert_plain(it.to_string())) else { return false };
    imported.findings.iter().for_each(|finding| assert_plain(finding.to_string()));
    assert!(imported.text.parse::<toml::Table>().is_ok(), "{}", imported.text);
    crate::check::text(&imported.text).is_ok()
}
