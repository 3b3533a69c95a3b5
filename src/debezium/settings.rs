//! The connector's settings that its records do not reveal.

use deltafan_core::BinaryMode;
use serde::Deserialize;

/// `[source.connector]`. Unknown keys are ignored, so that a whole connector definition can be pasted in.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Settings {
    #[serde(rename = "binary.handling.mode")]
    pub binary_mode: BinaryMode,
    #[serde(rename = "unavailable.value.placeholder", alias = "toasted.value.placeholder")]
    pub placeholder: Option<String>,
}
