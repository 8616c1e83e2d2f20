//! Re-entry is on the hot path of nested calls, so it stays off the heap where it can.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use redis_synchronized::{Cancel, redis_synchronized, testing};

thread_local!(static ALLOCATIONS: Cell<u32> = const { Cell::new(0) });

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Counting;

// SAFETY: every request goes to the system's allocator as it is.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[test]
fn re_entry_allocates_nothing_but_a_formatted_key() {
    const TTL: u8 = 30;
    #[redis_synchronized(key = "allocations:18446744073709551615:a-name-of-some-length", ttl = TTL, wait = "1m")]
    fn constant<T>(inside: impl FnOnce() -> T) -> T {
        inside()
    }
    #[redis_synchronized(key = "allocations:{id}:{name}")]
    fn formatted(id: u64, name: &str) {}

    testing::init();
    let counts = constant(|| {
        ALLOCATIONS.set(0);
        constant(|| ());
        let for_constant = ALLOCATIONS.take();
        formatted(u64::MAX, "a-name-of-some-length");
        (for_constant, ALLOCATIONS.take())
    });
    assert_eq!(counts, (0, 1));
}

#[test]
fn a_block_a_short_list_cancel_and_on_lost_add_no_allocation() {
    struct Monitor(Cancel);
    #[redis_synchronized(keys = names, cancel = self.0, wait = None, on_lost = |value, _| value)]
    impl Monitor {
        #[synchronized]
        fn enter(&self, names: &[&str], inside: impl FnOnce() -> u32) -> u32 {
            inside()
        }
    }
    testing::init();
    let (monitor, names) = (Monitor(Cancel::new()), ["allocations:block"]);
    let count = monitor.enter(&names, || {
        ALLOCATIONS.set(0);
        monitor.enter(&names, || 0);
        ALLOCATIONS.take()
    });
    assert_eq!(count, 0);
}
