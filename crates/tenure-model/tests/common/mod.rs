//! Small models, encoded here so that the tests need no framework.

pub mod onnx;
pub mod tflite;
