//! As much of `r2d2` as the library's pool uses. The real one opens connections on a real thread.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::thread::Background;

pub(crate) trait ManageConnection: Send + Sync + 'static {
    type Connection: Send;
    type Error;

    fn connect(&self) -> Result<Self::Connection, Self::Error>;
    fn is_valid(&self, connection: &mut Self::Connection) -> Result<(), Self::Error>;
    fn has_broken(&self, connection: &mut Self::Connection) -> bool;
}

/// The pool's thread.
pub(crate) struct ThreadPool;

impl ThreadPool {
    /// The library's one job asks for no delay.
    pub(crate) fn execute_with_dynamic_delay(
        &self,
        _: Duration,
        mut job: impl FnMut() -> Option<Duration> + Send + 'static,
    ) {
        Background::Dialer.spawn_or_run(move || while job().is_some() {});
    }
}

pub(crate) struct Pool<M: ManageConnection>(Arc<Shared<M>>);

struct Shared<M: ManageConnection> {
    manager: M,
    max_size: u32,
    /// The one that came back last is lent first.
    idle: Mutex<Vec<M::Connection>>,
}

pub(crate) struct State {
    pub(crate) connections: u32,
}

impl<M: ManageConnection> Pool<M> {
    pub(crate) fn builder() -> Builder<M> {
        Builder { max_size: 0, manager: std::marker::PhantomData }
    }

    pub(crate) fn state(&self) -> State {
        let lent = Arc::strong_count(&self.0) - 1;
        State { connections: (self.0.idle.lock().len() + lent) as u32 }
    }

    pub(crate) fn try_get(&self) -> Option<PooledConnection<M>> {
        loop {
            let mut connection = self.0.idle.lock().pop()?;
            if self.0.manager.is_valid(&mut connection).is_ok() {
                return Some(PooledConnection(Some(connection), Arc::clone(&self.0)));
            }
        }
    }

    /// The library calls this only on the pool's thread, to have a connection opened there next.
    pub(crate) fn get_timeout(&self, _: Duration) -> Option<PooledConnection<M>> {
        self.try_get().or_else(|| {
            if self.state().connections < self.0.max_size
                && let Ok(connection) = self.0.manager.connect()
            {
                self.0.idle.lock().push(connection);
            }
            None
        })
    }
}

pub(crate) struct PooledConnection<M: ManageConnection>(Option<M::Connection>, Arc<Shared<M>>);

impl<M: ManageConnection> Deref for PooledConnection<M> {
    type Target = M::Connection;

    fn deref(&self) -> &M::Connection {
        self.0.as_ref().expect("only its drop takes it")
    }
}

impl<M: ManageConnection> DerefMut for PooledConnection<M> {
    fn deref_mut(&mut self) -> &mut M::Connection {
        self.0.as_mut().expect("only its drop takes it")
    }
}

impl<M: ManageConnection> Drop for PooledConnection<M> {
    fn drop(&mut self) {
        let working = self.0.take_if(|connection| !self.1.manager.has_broken(connection));
        self.1.idle.lock().extend(working);
    }
}

pub(crate) struct NopErrorHandler;

/// The library turns off all that the other settings are for.
pub(crate) struct Builder<M> {
    max_size: u32,
    manager: std::marker::PhantomData<M>,
}

impl<M: ManageConnection> Builder<M> {
    pub(crate) fn max_size(self, max_size: u32) -> Self {
        Self { max_size, ..self }
    }

    pub(crate) fn thread_pool(self, _: Arc<ThreadPool>) -> Self {
        self
    }

    pub(crate) fn min_idle(self, _: Option<u32>) -> Self {
        self
    }

    pub(crate) fn max_lifetime(self, _: Option<Duration>) -> Self {
        self
    }

    pub(crate) fn idle_timeout(self, _: Option<Duration>) -> Self {
        self
    }

    pub(crate) fn error_handler(self, _: impl Sized) -> Self {
        self
    }

    pub(crate) fn build_unchecked(self, manager: M) -> Pool<M> {
        Pool(Arc::new(Shared { manager, max_size: self.max_size, idle: Mutex::default() }))
    }
}
