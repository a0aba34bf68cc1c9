//! The flags that say how a model will be run, which `plan` and `fit` share.

use tenure_model::{Options, Target};

#[derive(clap::Args, Default, PartialEq)]
pub struct ModelFlags {
    /// The size of an ONNX model's named dimension
    #[arg(long, value_name = "SYMBOL=N", value_parser = dim)]
    dim: Vec<(String, u64)>,
    /// The shape of an ONNX model's input, or the largest shape of a tensor that cannot be inferred
    #[arg(long, value_name = "TENSOR=N,N,...", value_parser = shape)]
    shape: Vec<(String, Vec<u64>)>,
    /// The contents of an ONNX model's small input, which may choose a branch or a shape
    #[arg(long, value_name = "INPUT=N,N,...", value_parser = value)]
    value: Vec<(String, Vec<f64>)>,
    /// The build of TFLite Micro whose whole arena to state: x86-64, cortex-m4 or cortex-m55
    #[arg(long)]
    target: Option<Target>,
}

impl ModelFlags {
    pub fn has_target(&self) -> bool {
        self.target.is_some()
    }

    pub fn options(&self) -> Options {
        let options = self.target.into_iter().fold(Options::new(), Options::target);
        let options = self.dim.iter().fold(options, |options, (symbol, size)| options.dim(symbol, *size));
        let options =
            self.shape.iter().fold(options, |options, (name, shape)| options.shape(name, &shape[..]));
        self.value.iter().fold(options, |options, (name, value)| options.value(name, &value[..]))
    }
}

fn dim(text: &str) -> Result<(String, u64), &'static str> {
    let parsed =
        text.rsplit_once('=').and_then(|(name, size)| Some((name.into(), size.trim().parse().ok()?)));
    parsed.ok_or("expected a symbol and a whole number, such as batch=1")
}

fn shape(text: &str) -> Result<(String, Vec<u64>), &'static str> {
    let sizes =
        |list: &str| list.split_terminator(',').map(|size| size.trim().parse().ok()).collect::<Option<_>>();
    let parsed = text.rsplit_once('=').and_then(|(name, list)| Some((name.into(), sizes(list)?)));
    parsed.ok_or("expected a tensor's name and whole numbers, such as image=1,3,224,224")
}

fn value(text: &str) -> Result<(String, Vec<f64>), &'static str> {
    let number = |text: &str| match &*text.trim().to_lowercase() {
        "false" => Some(0.0),
        "true" => Some(1.0),
        text => text.parse().ok().filter(|number: &f64| number.is_finite()),
    };
    let numbers = |list: &str| list.split_terminator(',').map(number).collect::<Option<_>>();
    let parsed = text.rsplit_once('=').and_then(|(name, list)| Some((name.into(), numbers(list)?)));
    parsed.ok_or("expected an input's name and numbers, such as rate=16000 or use_cache=true")
}
