use std::marker::PhantomData;
use std::ops::Deref;

use crate::{Driver, Error, Result, handle, host};

/// The task that a call is about: a [`host::Task`], with its config and handle typed for `D`.
pub struct Task<D> {
    untyped: host::Task,
    driver: PhantomData<D>,
}

impl<D: Driver> Task<D> {
    pub(crate) fn new(untyped: host::Task) -> Self {
        Self { untyped, driver: PhantomData }
    }

    /// The task's `config` block.
    pub fn config(&self) -> Result<D::Config> {
        serde_json::from_str(&self.untyped.config())
            .map_err(|error| Error::Invalid(format!("cannot read the task's config: {error}")))
    }

    /// Stores `handle`, so that `recover` and `destroy` get it even if `start` never returns.
    /// Call it before a request that cannot be taken back. It is denied outside `start`.
    pub fn checkpoint(&self, handle: &D::Handle) -> Result<()> {
        self.untyped.checkpoint(&handle::encode(handle)?)
    }
}

impl<D> Deref for Task<D> {
    type Target = host::Task;

    fn deref(&self) -> &host::Task {
        &self.untyped
    }
}
