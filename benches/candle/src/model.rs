//! A BERT encoder with MiniLM's sizes.

use candle_core::{Result, Tensor};
use candle_nn::{Embedding, LayerNorm, Linear, Module, VarBuilder, embedding, layer_norm, linear};

const WIDTH: usize = 384;
const HEADS: usize = 12;
const LAYERS: usize = 6;

fn norm(weights: VarBuilder) -> Result<LayerNorm> {
    layer_norm(WIDTH, 1e-12, weights.pp("LayerNorm"))
}

/// A projection back to the model's width, added to the block's input and normalised.
struct Residual(Linear, LayerNorm);

impl Residual {
    fn load(width: usize, weights: VarBuilder) -> Result<Self> {
        Ok(Self(linear(width, WIDTH, weights.pp("dense"))?, norm(weights)?))
    }

    fn forward(&self, inner: &Tensor, input: &Tensor) -> Result<Tensor> {
        (inner.apply(&self.0)? + input)?.apply(&self.1)
    }
}

struct Layer {
    projections: [Linear; 3],
    attended: Residual,
    widen: Linear,
    output: Residual,
}

impl Layer {
    fn load(weights: VarBuilder) -> Result<Self> {
        let projection = |name| linear(WIDTH, WIDTH, weights.pp("attention.self").pp(name));
        Ok(Self {
            projections: [projection("query")?, projection("key")?, projection("value")?],
            attended: Residual::load(WIDTH, weights.pp("attention.output"))?,
            widen: linear(WIDTH, 4 * WIDTH, weights.pp("intermediate.dense"))?,
            output: Residual::load(4 * WIDTH, weights.pp("output"))?,
        })
    }

    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let (batch, length, _) = input.dims3()?;
        let by_head = |projection| {
            input.apply(projection)?.reshape((batch, length, HEADS, ()))?.transpose(1, 2)?.contiguous()
        };
        let [query, key, value] = self.projections.each_ref().map(by_head);
        let scores = (query?.matmul(&key?.t()?)? / ((WIDTH / HEADS) as f64).sqrt())?;
        let context = candle_nn::ops::softmax_last_dim(&scores)?.matmul(&value?)?;
        let attended = self.attended.forward(&context.transpose(1, 2)?.reshape(input.shape())?, input)?;
        self.output.forward(&attended.apply(&self.widen)?.gelu_erf()?, &attended)
    }
}

pub struct Encoder {
    words: Embedding,
    positions: Tensor,
    norm: LayerNorm,
    layers: Vec<Layer>,
}

impl Encoder {
    pub fn load(weights: VarBuilder) -> Result<Self> {
        let embeddings = weights.pp("embeddings");
        let first_segment = embeddings.get((2, WIDTH), "token_type_embeddings.weight")?.get(0)?;
        Ok(Self {
            words: embedding(30_522, WIDTH, embeddings.pp("word_embeddings"))?,
            positions: embeddings
                .get((512, WIDTH), "position_embeddings.weight")?
                .broadcast_add(&first_segment)?,
            norm: norm(embeddings)?,
            layers: (0..LAYERS)
                .map(|index| Layer::load(weights.pp("encoder.layer").pp(index)))
                .collect::<Result<_>>()?,
        })
    }

    pub fn forward(&self, tokens: &Tensor) -> Result<Tensor> {
        let embedded =
            self.words.forward(tokens)?.broadcast_add(&self.positions.narrow(0, 0, tokens.dim(1)?)?)?;
        self.layers.iter().try_fold(embedded.apply(&self.norm)?, |hidden, layer| layer.forward(&hidden))
    }
}
