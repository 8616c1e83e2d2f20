//! Virtual time, and the threads that run in it.
//!
//! A simulated thread is a coroutine, and runs until it blocks. Then the next event in time is taken from
//! one queue, and the clock jumps to it. So waiting costs nothing, and a seed always gives the same
//! order. Each thread of the simulator has a runtime of its own, for one history at a time.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem;
use std::rc::Rc;
use std::time::Duration;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};

/// When a history starts. It is late enough for servers to have been up for long by then.
pub(crate) const START: Duration = Duration::from_secs(100_000);
/// What reading the clock takes. The library tells the order of events by instants that differ.
const READING_TAKES: Duration = Duration::from_nanos(50);
const STACK_SIZE: usize = 512 << 10;

thread_local! {
    static NOW: Cell<Duration> = const { Cell::new(START) };
    static RUNTIME: RefCell<Runtime> = RefCell::default();
    /// Kept from one history to the next, since a new one takes system calls.
    static SPARE_STACKS: RefCell<Vec<DefaultStack>> = RefCell::default();
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ProcessId(pub(crate) usize);

/// Ends one particular wait of one thread. Once that wait is over it does nothing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Waker {
    thread: usize,
    wait: u64,
}

#[derive(Default)]
struct Runtime {
    /// By time, and then in the order in which they were added.
    events: BinaryHeap<Reverse<(Duration, u64, Event)>>,
    added: u64,
    /// Each is taken when it runs.
    actions: Vec<Option<Box<dyn FnOnce()>>>,
    threads: Vec<Thread>,
    processes: Vec<Process>,
    current_thread: usize,
    /// Whose clock is read.
    current_process: Option<ProcessId>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Wake(Waker),
    Action(usize),
}

struct Thread {
    /// `None` while it runs, and once it has ended.
    coroutine: Option<Coroutine<(), (), ()>>,
    yielder: *const Yielder<(), ()>,
    process: ProcessId,
    /// How many waits it has finished.
    waits: u64,
    /// Its thread-locals, by the addresses of their statics.
    locals: Vec<(usize, Rc<dyn Any>)>,
}

struct Process {
    /// How fast its clock runs, where 1 is true time.
    clock_rate: f64,
    /// While it is frozen, the wake-ups that are put off.
    frozen: Option<Vec<Waker>>,
}

/// True time.
pub(crate) fn now() -> Duration {
    NOW.get()
}

/// The current process's clock, in nanoseconds.
pub(crate) fn read_clock() -> u64 {
    NOW.set(now() + READING_TAKES);
    (now().as_nanos() as u64 as f64 * clock_rate()) as u64
}

fn clock_rate() -> f64 {
    RUNTIME.with_borrow(|it| it.current_process.map_or(1.0, |id| it.processes[id.0].clock_rate))
}

/// The true time at which `left` will have passed on the current process's clock.
pub(crate) fn true_time_after(left: Duration) -> Duration {
    now().saturating_add(left.div_f64(clock_rate()))
}

pub(crate) fn new_process(clock_rate: f64) -> ProcessId {
    RUNTIME.with_borrow_mut(|it| {
        it.processes.push(Process { clock_rate, frozen: None });
        ProcessId(it.processes.len() - 1)
    })
}

pub(crate) fn current_process() -> ProcessId {
    RUNTIME.with_borrow(|it| it.current_process.expect("only a process's thread asks"))
}

/// Runs `look`, which must not block, on the clock of `process`.
pub(crate) fn as_process<T>(process: ProcessId, look: impl FnOnce() -> T) -> T {
    let before = RUNTIME.with_borrow_mut(|it| it.current_process.replace(process));
    let seen = look();
    RUNTIME.with_borrow_mut(|it| it.current_process = before);
    seen
}

pub(crate) fn freeze(process: ProcessId) {
    RUNTIME.with_borrow_mut(|it| _ = it.processes[process.0].frozen.get_or_insert_default());
}

pub(crate) fn thaw(process: ProcessId) {
    let put_off = RUNTIME.with_borrow_mut(|it| it.processes[process.0].frozen.take());
    put_off.into_iter().flatten().for_each(Waker::wake);
}

pub(crate) fn spawn(process: ProcessId, work: impl FnOnce() + 'static) {
    let stack = SPARE_STACKS.with_borrow_mut(Vec::pop);
    let stack = stack.unwrap_or_else(|| DefaultStack::new(STACK_SIZE).expect("out of memory"));
    let coroutine = Coroutine::with_stack(stack, |yielder: &Yielder<(), ()>, ()| {
        RUNTIME.with_borrow_mut(|it| it.threads[it.current_thread].yielder = yielder);
        work();
    });
    RUNTIME.with_borrow_mut(|it| {
        let (coroutine, yielder) = (Some(coroutine), std::ptr::null());
        it.threads.push(Thread { coroutine, yielder, process, waits: 0, locals: Vec::new() });
        it.add(now(), Event::Wake(Waker { thread: it.threads.len() - 1, wait: 0 }));
    });
}

/// Runs `action` at that true time, outside any process.
pub(crate) fn at(time: Duration, action: impl FnOnce() + 'static) {
    RUNTIME.with_borrow_mut(|it| {
        it.actions.push(Some(Box::new(action)));
        it.add(time, Event::Action(it.actions.len() - 1));
    });
}

/// The current thread's value of the thread-local at `address`.
pub(crate) fn thread_local<T: 'static>(address: usize, make: fn() -> T) -> Rc<T> {
    RUNTIME.with_borrow_mut(|it| {
        let locals = &mut it.threads[it.current_thread].locals;
        let known = locals.iter().position(|(key, _)| *key == address);
        let index = known.unwrap_or_else(|| {
            locals.push((address, Rc::new(make())));
            locals.len() - 1
        });
        Rc::clone(&locals[index].1).downcast().expect("a static has one type")
    })
}

impl Waker {
    /// For the current thread's next wait.
    pub(crate) fn current() -> Self {
        RUNTIME.with_borrow(|it| Self {
            thread: it.current_thread,
            wait: it.threads[it.current_thread].waits,
        })
    }

    pub(crate) fn wake(self) {
        RUNTIME.with_borrow_mut(|it| it.add(now(), Event::Wake(self)));
    }
}

/// Blocks the current thread until that true time, or until it is woken.
pub(crate) fn block_until(time: Option<Duration>) {
    let waker = Waker::current();
    let yielder = RUNTIME.with_borrow_mut(|it| {
        if let Some(time) = time {
            it.add(time, Event::Wake(waker));
        }
        it.threads[waker.thread].yielder
    });
    // SAFETY: a yielder lives on its coroutine's stack for as long as that runs, and this is that
    // coroutine.
    unsafe { &*yielder }.suspend(());
}

/// Runs every event that is due by `end`.
pub(crate) fn run_until(end: Duration) {
    while let Some((time, event)) = RUNTIME.with_borrow_mut(|it| it.take_due(end)) {
        NOW.set(now().max(time));
        match event {
            Event::Wake(waker) => resume(waker),
            Event::Action(index) => {
                RUNTIME.with_borrow_mut(|it| it.actions[index].take()).expect("it runs once")();
            }
        }
    }
}

/// Thaws every process, and lets its threads come to their end. Returns how many did not. The runtime is
/// then ready for the next history.
pub(crate) fn finish() -> usize {
    (0..RUNTIME.with_borrow(|it| it.processes.len())).map(ProcessId).for_each(thaw);
    // Time goes on in long jumps, or threads would retry their releases hundreds of times.
    for _ in 0..30 {
        NOW.set(now() + Duration::from_secs(600));
        run_until(now() + Duration::from_millis(20));
    }
    let threads = RUNTIME.take().threads;
    NOW.set(START);
    // Unwinding a thread would run the library's destructors, which may block.
    threads.into_iter().filter_map(|thread| thread.coroutine).map(mem::forget).count()
}

fn resume(waker: Waker) {
    let Some(mut coroutine) = RUNTIME.with_borrow_mut(|it| it.switch_to(waker)) else {
        return;
    };
    let result = coroutine.resume(());
    RUNTIME.with_borrow_mut(|it| {
        it.current_process = None;
        match result {
            CoroutineResult::Yield(()) => it.threads[waker.thread].coroutine = Some(coroutine),
            CoroutineResult::Return(()) => {
                SPARE_STACKS.with_borrow_mut(|stacks| stacks.push(coroutine.into_stack()));
            }
        }
    });
}

impl Runtime {
    fn add(&mut self, time: Duration, event: Event) {
        self.added += 1;
        self.events.push(Reverse((time, self.added, event)));
    }

    fn take_due(&mut self, end: Duration) -> Option<(Duration, Event)> {
        self.events.peek().filter(|Reverse((time, ..))| *time <= end)?;
        self.events.pop().map(|Reverse((time, _, event))| (time, event))
    }

    /// `None` if that wait is over, or the thread's process is frozen.
    fn switch_to(&mut self, waker: Waker) -> Option<Coroutine<(), (), ()>> {
        let thread = &mut self.threads[waker.thread];
        if thread.waits != waker.wait {
            return None;
        }
        if let Some(put_off) = &mut self.processes[thread.process.0].frozen {
            put_off.push(waker);
            return None;
        }
        thread.waits += 1;
        (self.current_thread, self.current_process) = (waker.thread, Some(thread.process));
        thread.coroutine.take()
    }
}
