//! Keeps the credentials of one login current.
//!
//! A password that changes comes from a *provider*, which is a file or the program's callback. Either
//! can block or fail, so it is asked on a thread of its own, and its last answer stands in for it.
//!
//! It is asked for each new connection, and in a *refresh* when half of an answer's lifetime has
//! passed. If the credentials have changed since the last refresh, that starts a new [`Generation`],
//! and every open connection repeats `AUTH`: an idle one at once, and a busy one before its next
//! write. Only a refresh does that, because some providers sign a new token each time they are asked.

use std::mem;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use redis::{Cmd, Value, cmd};

use crate::base::{Error, ErrorKind};
use crate::config::{Credentials, Login, Password, Provider};
use crate::sys::{Background, BootInstant, MAX_PARK, Parker, WakeGroup};

/// The longest that a new connection waits for the provider, from when that was asked.
const PROVIDER_TIMEOUT: Duration = Duration::from_millis(250);
/// The pause after a refresh that failed, or whose credentials a server refused.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// A provider that caches its token gives ever shorter lifetimes towards the end.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(250);

/// Tells credentials from those that they have replaced.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Generation(u64);

/// Connections that may go unused for longer than a token lasts.
pub(super) trait IdleConnections: Send + Sync {
    fn refresh_login(self: Arc<Self>, deadline: BootInstant);
}

/// Makes the `AUTH` commands for all of a client's servers of one role.
pub(super) struct Authenticator {
    login: Login,
    timeout: Duration,
    generation: AtomicU64,
    state: Mutex<ProviderState>,
    answered: WakeGroup,
    /// The thread that times the refreshes. Unparking it has it read `next_refresh` again.
    timer: Parker,
}

/// What is known of a provider.
struct ProviderState {
    /// Its last good answer.
    credentials: Option<Credentials>,
    /// Its last answer, if that was an error.
    failure: Option<Error>,
    /// When it was last asked, and when the question was asked that it has last answered.
    asked: BootInstant,
    answered: BootInstant,
    /// How many calls to it have not returned.
    running: u32,
    next_refresh: BootInstant,
    /// Whether the next good answer is that of a refresh.
    is_refreshing: bool,
    /// Whether an open connection may have other credentials than `credentials`.
    has_changed: bool,
    /// Whether a server has accepted any of its answers.
    has_logged_in: bool,
    idle: Vec<Weak<dyn IdleConnections>>,
}

impl Authenticator {
    /// Waits until `deadline` for the first answer of the login's provider, if it has one.
    pub(super) fn start(
        login: &Login,
        timeout: Duration,
        deadline: BootInstant,
    ) -> Result<Arc<Self>, Error> {
        let state = ProviderState {
            credentials: None,
            failure: None,
            asked: BootInstant::BOOT,
            answered: BootInstant::BOOT,
            running: 0,
            next_refresh: BootInstant::NEVER,
            is_refreshing: false,
            has_changed: false,
            has_logged_in: false,
            idle: Vec::new(),
        };
        let this = Arc::new(Self {
            login: login.clone(),
            timeout,
            generation: AtomicU64::new(0),
            state: Mutex::new(state),
            answered: WakeGroup::default(),
            timer: Parker::default(),
        });
        if let Some(provider) = this.provider() {
            this.await_answer(this.ask(), deadline);
            if let Some(problem) = this.state.lock().problem(provider.name()) {
                return Err(problem);
            }
            let (weak, timer) = (Arc::downgrade(&this), this.timer.clone());
            Background::Login.spawn(move || while refresh_when_due(&weak, &timer).is_some() {})?;
        }
        Ok(this)
    }

    #[inline]
    pub(super) fn generation(&self) -> Generation {
        Generation(self.generation.load(Relaxed))
    }

    /// Has `connections` log in again with each new generation, for as long as they exist.
    pub(super) fn register(&self, connections: Weak<impl IdleConnections + 'static>) {
        if self.provider().is_some() {
            let idle = &mut self.state.lock().idle;
            idle.retain(|known| known.strong_count() > 0);
            idle.push(connections);
        }
    }

    /// The command for a dial that has until `deadline`. `None` if there is no login.
    pub(super) fn for_new_connection(self: &Arc<Self>, deadline: BootInstant) -> Option<Cmd> {
        if self.login.user.as_deref().is_none() && self.login.password.as_ref().is_none() {
            return None;
        }
        // Until a server has let the client in, the answer that `start` waited for is new enough.
        let is_asked_again =
            |state: &ProviderState| state.has_logged_in || state.asked.elapsed() >= self.timeout;
        if self.provider().is_some() && is_asked_again(&self.state.lock()) {
            let asked = self.ask();
            let share = BootInstant::after(deadline.remaining() / 4);
            self.await_answer(asked, share.min(asked + PROVIDER_TIMEOUT));
        }
        Some(self.for_open_connection().1)
    }

    /// The command for a connection of an earlier generation, and the one that it then belongs to.
    pub(super) fn for_open_connection(&self) -> (Generation, Cmd) {
        let state = self.state.lock();
        let (user, password) = match (&state.credentials, self.login.password.as_ref()) {
            (Some(credentials), _) => credentials.user_and_password(),
            (None, Some(Password::Fixed(password))) => (None, password.as_str()),
            (None, _) => (None, ""),
        };
        let mut auth = cmd("AUTH");
        auth.arg(user.or(self.login.user.as_deref())).arg(password);
        (self.generation(), auth)
    }

    /// Takes in the reply to a new connection's `AUTH`, and gives the error for a refusal.
    pub(super) fn judge(&self, reply: Result<Value, Error>) -> Result<(), Error> {
        let mut state = self.state.lock();
        let Err(error) = reply else {
            state.has_logged_in = true;
            return Ok(());
        };
        let provider = match self.provider() {
            Some(provider) if !error.is_transient() => provider.name(),
            None if error.kind() == ErrorKind::Server => {
                return Err(Error::config(format!(
                    "{error}; check the user and password in the URL"
                )));
            }
            _ => return Err(error),
        };
        // The advice that follows the server's words is about the URL.
        let error = error.to_string();
        let refusal = error.split("; check").next().unwrap_or_default();
        let message = match state.problem(provider) {
            Some(problem) => format!("{refusal}; the password is an old one, because {problem}"),
            None => format!("{refusal}; check the user, and the password from {provider}"),
        };
        // The server and the provider do not get a new password at the same instant.
        Err(if state.has_logged_in { Error::unavailable(message) } else { Error::config(message) })
    }

    /// Takes in the reply to an open connection's `AUTH`. After a refusal all try again soon.
    pub(super) fn record_repeated_login(&self, reply: &Value) {
        if matches!(reply, Value::ServerError(_)) {
            let mut state = self.state.lock();
            state.has_changed = true;
            state.next_refresh = state.next_refresh.min(BootInstant::after(RETRY_INTERVAL));
            drop(state);
            self.timer.unpark();
        }
    }

    fn provider(&self) -> Option<&Arc<dyn Provider>> {
        match self.login.password.as_ref() {
            Some(Password::Changing(provider)) => Some(provider),
            Some(Password::Fixed(_)) | None => None,
        }
    }

    /// Asks the provider, unless a question is still open. Returns when that question was asked.
    fn ask(self: &Arc<Self>) -> BootInstant {
        let (mut state, now) = (self.state.lock(), BootInstant::now());
        // A call that hangs must not keep the provider from ever being asked again. Each one doubles
        // the wait for the next, so that they cost few threads.
        let give_up_after = self.timeout.saturating_mul(2_u32.saturating_pow(state.running)) / 2;
        let is_open = state.answered < state.asked && now - state.asked < give_up_after;
        let Some(provider) = self.provider().filter(|_| !is_open).cloned() else {
            return state.asked;
        };
        (state.asked, state.running) = (now, state.running + 1);
        drop(state);
        let this = Arc::downgrade(self);
        let spawned = Background::Worker.spawn(move || {
            let answer = provider.fetch();
            if let Some(this) = this.upgrade() {
                this.record_answer(now, answer);
            }
        });
        if let Err(no_thread) = spawned {
            self.record_answer(now, Err(no_thread.into()));
        }
        now
    }

    fn await_answer(&self, asked: BootInstant, deadline: BootInstant) {
        self.answered.wait_while(deadline, || self.state.lock().answered < asked);
    }

    fn record_answer(&self, asked: BootInstant, answer: Result<Credentials, Error>) {
        let mut state = self.state.lock();
        state.running -= 1;
        // A slow call can return after a later one.
        let is_new_generation = asked >= state.answered && state.record(asked, answer);
        let mut idle = Vec::new();
        if is_new_generation {
            self.generation.fetch_add(1, Relaxed);
            idle.clone_from(&state.idle);
        }
        drop(state);
        self.answered.wake_all();
        self.timer.unpark();
        for connections in idle.iter().filter_map(Weak::upgrade) {
            let deadline = BootInstant::after(self.timeout);
            Background::Worker.spawn_or_run(move || connections.refresh_login(deadline));
        }
    }
}

impl Drop for Authenticator {
    fn drop(&mut self) {
        self.timer.unpark();
    }
}

impl ProviderState {
    /// Takes in the answer to the question that was `asked` then. Returns whether it starts a generation.
    fn record(&mut self, asked: BootInstant, answer: Result<Credentials, Error>) -> bool {
        self.answered = asked;
        let new = match answer {
            Ok(new) => new,
            Err(error) => {
                self.failure = Some(self.without_password(&error));
                return false;
            }
        };
        let due = BootInstant::after(MIN_REFRESH_INTERVAL.max(new.lifetime() / 2));
        let is_other = |old: &Credentials| old.user_and_password() != new.user_and_password();
        self.has_changed |= self.credentials.as_ref().is_some_and(is_other);
        (self.credentials, self.failure) = (Some(new), None);
        if mem::take(&mut self.is_refreshing) {
            self.next_refresh = due;
            mem::take(&mut self.has_changed)
        } else {
            // The open connections still depend on an earlier token.
            self.next_refresh = self.next_refresh.min(due);
            false
        }
    }

    /// A token service may quote the token that it will not renew.
    fn without_password(&self, error: &Error) -> Error {
        match self.credentials.as_ref().map(Credentials::user_and_password) {
            Some((_, password)) if !password.is_empty() => {
                Error::without_key(error.kind(), error.to_string().replace(password, "..."))
            }
            _ => error.clone(),
        }
    }

    /// Why the credentials are not the latest word of `provider`.
    fn problem(&self, provider: &str) -> Option<Error> {
        let silence = || {
            let waited = self.asked.elapsed();
            Error::unavailable(format!("{provider} has given no answer in {waited:.1?}"))
        };
        self.failure.clone().or_else(|| (self.answered < self.asked).then(silence))
    }
}

/// One round of the timer's thread. `None` once the client is gone.
fn refresh_when_due(authenticator: &Weak<Authenticator>, timer: &Parker) -> Option<()> {
    let due = authenticator.upgrade()?.state.lock().next_refresh;
    // A token also runs out while the host is suspended.
    timer.park_until(due.min(BootInstant::after(MAX_PARK)));
    let authenticator = authenticator.upgrade()?;
    let mut state = authenticator.state.lock();
    if state.next_refresh.has_passed() {
        (state.is_refreshing, state.next_refresh) = (true, BootInstant::after(RETRY_INTERVAL));
        drop(state);
        authenticator.ask();
    }
    Some(())
}
