"""Adds to the key `count` under redis-py's own Lock: count.py URL KEY ROUNDS"""

import sys
import time

import redis

url, key, rounds = sys.argv[1:]
client = redis.Redis.from_url(url)
client.ping()
print("ready", flush=True)
input()
for _ in range(int(rounds)):
    with client.lock(key, timeout=30, sleep=0.002):
        count = int(client.get("count"))
        time.sleep(0.001)
        client.set("count", count + 1)
    time.sleep(0.002)
