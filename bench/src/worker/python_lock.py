"""The worker for python-redis-lock. It follows job.rs, sections.rs and meter.rs."""

import json
import mmap
import os
import sys
import threading
import time
import traceback
from collections import Counter
from time import monotonic_ns as now

import redis
import redis_lock

TTL_SECONDS = 10
WORDS_PER_CELL = 8
MILLISECOND = 1_000_000

job = json.loads(input())
shape = job["shape"]
assert shape["pick"] == "Dealt", "this worker keeps each thread to one key"
with open(job["shared_memory"], "r+b") as file:
    shared_memory = memoryview(mmap.mmap(file.fileno(), 0)).cast("Q")
# Each waiter blocks on a connection of its own, for up to a whole lease.
client = redis.StrictRedis.from_url(
    job["urls"][0], max_connections=shape["threads"], socket_timeout=None
)
connected = threading.Barrier(shape["threads"] + 1)
started = threading.Event()
tallies = []


def work(thread):
    me = job["process"] * shape["threads"] + thread + 1
    index = (me - 1) % len(job["keys"])
    cell, hold, pause = index * WORDS_PER_CELL, shape["hold"], shape["pause"]
    lock = redis_lock.Lock(client, job["keys"][index], expire=TTL_SECONDS)
    with redis_lock.Lock(client, f"warm-up:{me}", expire=TTL_SECONDS):
        pass
    connected.wait()
    started.wait()
    times = []
    while (asked := now()) < schedule["stop"]:
        with lock:
            # Python has no atomic swap, so a holder signs the cell and looks again as it leaves.
            assert shared_memory[cell] == 0, "two holders at once"
            shared_memory[cell] = me
            entered = now()
            if hold >= MILLISECOND:
                time.sleep(hold / 1e9)
            while now() < entered + hold:
                pass
            assert shared_memory[cell] == me, "two holders at once"
            shared_memory[cell] = 0
        times.append((asked, entered))
        if pause:
            time.sleep(pause / 1e9)
    tallies.extend(times)


def give_up(failure):
    traceback.print_exception(failure.exc_value)
    os._exit(1)


def entered_between(first, last):
    return sum(schedule[first] <= entered < schedule[last] for _, entered in tallies)


threading.excepthook = give_up
threads = [threading.Thread(target=work, args=(n,)) for n in range(shape["threads"])]
for thread in threads:
    thread.start()
connected.wait()
print(os.getpid(), flush=True)
schedule = json.loads(input())
started.set()
for thread in threads:
    thread.join()

start, end = schedule["start"], schedule["end"]
waits = Counter(min(entered, end) - max(asked, start) for asked, entered in tallies)
tally = {
    "sections": entered_between("start", "end"),
    "audited": entered_between("audit", "stop"),
    "waits": [(wait, count) for wait, count in waits.items() if wait >= 0],
}
print(json.dumps(tally), flush=True)
sys.stdin.read()
os._exit(0)
