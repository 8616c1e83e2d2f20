//! Finds this process's descendants in Linux's `/proc`, with two descriptors at a time.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use nix::unistd::Pid;
use procfs::FromRead;
use procfs::process::Stat;

/// Calls `found` with each descendant, for as long as `has_time` allows.
///
/// It can miss a process whose parent exits meanwhile.
pub(super) fn search(has_time: impl Fn() -> bool, mut found: impl FnMut(Pid)) {
    // Only a kernel built with `CONFIG_PROC_CHILDREN` lists children, as those of the common
    // distributions do. Under any other, the cost grows with the number of processes on the host.
    let lists_children = Path::new("/proc/thread-self/children").exists();
    let mut table = (!lists_children).then(|| children_of_all(&has_time));
    let mut parents = vec![Pid::this()];
    while let Some(parent) = parents.pop() {
        let children = match &mut table {
            Some(table) => table.remove(&parent).unwrap_or_default(),
            None => children_of(parent, &has_time),
        };
        for child in children.into_iter().take_while(|_| has_time()) {
            found(child);
            parents.push(child);
        }
    }
}

/// Each thread has a list of the children that it started.
fn children_of(parent: Pid, has_time: impl Fn() -> bool) -> Vec<Pid> {
    let mut children = Vec::new();
    for thread in entries(&format!("/proc/{parent}/task")).take_while(|_| has_time()) {
        let list = fs::read_to_string(thread.join("children")).unwrap_or_default();
        children.extend(list.split_whitespace().flat_map(str::parse).map(Pid::from_raw));
    }
    children
}

fn children_of_all(has_time: impl Fn() -> bool) -> HashMap<Pid, Vec<Pid>> {
    let mut table = HashMap::<_, Vec<_>>::new();
    for process in entries("/proc").take_while(|_| has_time()) {
        if let Ok(Stat { pid, ppid, .. }) = Stat::from_file(process.join("stat")) {
            table.entry(Pid::from_raw(ppid)).or_default().push(Pid::from_raw(pid));
        }
    }
    table
}

/// None if the directory is gone, as that of a process is once it has ended.
fn entries(directory: &str) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}
