//! Memory that all workers share, to catch two of them inside one lock.

use std::fs::File;
use std::path::Path;
use std::slice;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use memmap2::MmapRaw;
use tempfile::NamedTempFile;

/// The state of one key, on a cache line of its own. `python_lock.py` knows this layout.
#[repr(C, align(64))]
pub struct Cell {
    occupied: AtomicU64,
    /// Whose move it is in a game of ping-pong.
    pub turn: AtomicU64,
}

impl Cell {
    pub fn enter(&self) {
        assert!(self.occupied.swap(1, SeqCst) == 0, "two holders at once");
    }

    pub fn leave(&self) {
        self.occupied.store(0, SeqCst);
    }
}

/// A mapping of a file of cells.
pub struct SharedMemory(MmapRaw);

impl SharedMemory {
    pub fn create(keys: usize) -> NamedTempFile {
        // On a disk, the kernel's write-back would stall the workers.
        let file = NamedTempFile::new_in("/dev/shm").expect("cannot create the shared memory");
        let bytes = (keys * size_of::<Cell>()) as u64;
        file.as_file().set_len(bytes).expect("no room for the shared memory");
        file
    }

    pub fn open(path: &Path) -> Self {
        let file = File::options().read(true).write(true).open(path);
        let map = file.and_then(|file| MmapRaw::map_raw(&file));
        Self(map.expect("cannot map the shared memory"))
    }

    pub fn cells(&self) -> &[Cell] {
        // SAFETY: the mapping is page-aligned and lives as long as `self`, and a cell is only
        // atomics, for which any bits are valid and which others may change.
        unsafe { slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / size_of::<Cell>()) }
    }
}

#[test]
#[should_panic = "two holders at once"]
fn an_overlap_shows_through_another_mapping() {
    let file = SharedMemory::create(2);
    let (first, second) = (SharedMemory::open(file.path()), SharedMemory::open(file.path()));
    first.cells()[1].enter();
    second.cells()[1].enter();
}
