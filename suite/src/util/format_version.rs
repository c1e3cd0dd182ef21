//! Checks the `format` that a stored file declares.

use serde::Deserialize;

/// Only the `format` of a file. It is read first, because a newer file may not parse otherwise.
#[derive(Debug, Deserialize)]
#[serde(expecting = "an object with a `format`")]
pub struct FormatHeader {
    pub format: u32,
}

#[derive(Debug, thiserror::Error)]
#[error("it has format {format}, and this mcp-proctor reads up to {max_format}: upgrade it")]
pub struct UnsupportedFormat {
    format: u32,
    max_format: u32,
}

pub fn check_format(format: u32, max_format: u32) -> Result<(), UnsupportedFormat> {
    if format > max_format {
        return Err(UnsupportedFormat { format, max_format });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_newer_format_is_rejected() {
        assert!(check_format(1, 2).is_ok());
        assert!(check_format(2, 2).is_ok());
        assert_eq!(
            check_format(3, 2).unwrap_err().to_string(),
            "it has format 3, and this mcp-proctor reads up to 2: upgrade it"
        );
    }
}
