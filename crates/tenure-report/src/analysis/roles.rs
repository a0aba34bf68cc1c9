//! What a training job has its tensors for.

use serde::Serialize;
use tenure_profile::{Content, Frame, FrameKind, MAX_LIVE_BYTES, Process, Role, Site};

use super::lines::frames;
use crate::job::Job;

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Roles {
    pub weights: u64,
    pub gradients: u64,
    pub optimizer: u64,
    pub activations: u64,
    pub other: u64,
}

/// What one site's blocks are for.
#[derive(Clone, Copy, Default)]
pub struct Purpose {
    /// So many of its live bytes are weights, and so many gradients. The rest follow the flags.
    pub weights: u64,
    pub gradients: u64,
    pub is_optimizer: bool,
    pub is_activation: bool,
    pub is_backward: bool,
}

impl Purpose {
    pub fn of(process: &Process, site: &Site) -> Self {
        let all = || frames(&process.stacks, site.stack);
        let has = |kind| all().any(|frame| frame.kind == kind);
        let bytes = |role| process.roles.get(&(site.stack, role)).copied().unwrap_or(0);
        let is_tensor = process.stacks.content(site.stack) == Content::Tensors;
        let is_backward = has(FrameKind::Backward);
        let is_activation = is_tensor && (is_backward || has(FrameKind::Recorded) || has(FrameKind::Module));
        let is_in_optimizer =
            is_tensor && !is_activation && all().any(|frame| frame.file.contains("torch/optim/"));
        // A job may be killed before any look at its variables.
        let builds_layer =
            |frame: &Frame| frame.name.ends_with("__init__") && frame.file.contains("torch/nn/modules/");
        let is_layer = is_tensor && site.allocations < 2 * site.most_blocks && all().any(builds_layer);
        Self {
            weights: if is_layer { u64::MAX } else { bytes(Role::Weights) },
            gradients: bytes(Role::Gradients),
            is_optimizer: is_in_optimizer && site.allocations < 2 * site.most_blocks,
            is_activation,
            is_backward,
        }
    }

    /// The part of its live bytes that does not depend on the batch.
    pub fn lasting(&self, live: u64) -> u64 {
        live.min(self.weights.saturating_add(self.gradients))
    }
}

/// The weights that lie in mappings, and so in no block of tensors. Workers share them.
pub fn mapped_weights(job: &Job) -> u64 {
    let of_process = |process: &Process| {
        let is_mapped = |stack| matches!(process.stacks.content(stack), Content::Pages | Content::Shared);
        let mapped =
            process.roles.iter().filter(|&(&(stack, role), _)| role == Role::Weights && is_mapped(stack));
        mapped.map(|it| *it.1).fold(0, u64::saturating_add).min(MAX_LIVE_BYTES)
    };
    job.processes.iter().map(|process| of_process(process)).max().unwrap_or(0)
}

impl Roles {
    /// `None` if there is no model among the sites, each of which comes with its live bytes.
    pub fn of(sites: impl Iterator<Item = (Purpose, u64)>) -> Option<Self> {
        let (mut roles, mut has_model) = (Self::default(), false);
        for (purpose, live) in sites {
            let (weights, lasting) = (live.min(purpose.weights), purpose.lasting(live));
            roles.weights += weights;
            roles.gradients += lasting - weights;
            *match () {
                () if purpose.is_optimizer => &mut roles.optimizer,
                () if purpose.is_activation => &mut roles.activations,
                () => &mut roles.other,
            } += live - lasting;
            has_model |= purpose.is_activation;
        }
        has_model.then_some(roles)
    }

    pub fn parts(&self) -> [(&'static str, u64); 5] {
        let Self { weights, gradients, optimizer, activations, other } = *self;
        [
            ("weights", weights),
            ("gradients", gradients),
            ("optimizer", optimizer),
            ("activations", activations),
            ("other", other),
        ]
    }
}
