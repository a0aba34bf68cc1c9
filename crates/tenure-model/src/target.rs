use std::fmt;
use std::str::FromStr;

use crate::Error;

/// A build of TFLite Micro. It decides the sizes of the interpreter's records, and the kernels' scratch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(into = "String")]
#[non_exhaustive]
pub enum Target {
    /// `x86-64`: the `tflite-micro` wheel, with the reference kernels.
    X86_64,
    /// `cortex-m4`: CMSIS-NN with the DSP extension, which the Cortex-M7 and M33 have too.
    CortexM4,
    /// `cortex-m55`: CMSIS-NN with Helium, which the Cortex-M85 has too.
    CortexM55,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::X86_64 => "x86-64",
            Self::CortexM4 => "cortex-m4",
            Self::CortexM55 => "cortex-m55",
        })
    }
}

impl From<Target> for String {
    fn from(target: Target) -> Self {
        target.to_string()
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let all = [Self::X86_64, Self::CortexM4, Self::CortexM55];
        all.into_iter().find(|target| target.to_string() == name).ok_or_else(|| {
            let names = all.map(String::from).join(", ");
            Error::bad_input(format!("unknown target {name:?}; the targets are {names}"))
        })
    }
}
