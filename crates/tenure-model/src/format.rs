/// The kinds of model file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Format {
    /// ONNX's protocol buffer.
    Onnx,
    /// TFLite's flatbuffer.
    Tflite,
}
