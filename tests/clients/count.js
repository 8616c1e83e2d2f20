// Adds to the key `count` under the usual SET NX PX lock: count.js URL KEY ROUNDS

const { randomUUID } = require("node:crypto");
const { once } = require("node:events");
const { setTimeout: sleep } = require("node:timers/promises");
const { createClient } = require("redis");

const RELEASE = "return redis.call('GET', KEYS[1]) == ARGV[1] and redis.call('DEL', KEYS[1])";

async function main(url, key, rounds) {
  const client = await createClient({ url }).connect();
  console.log("ready");
  await once(process.stdin, "data");
  for (let round = 0; round < Number(rounds); round++) {
    const token = randomUUID();
    while (!(await client.sendCommand(["SET", key, token, "NX", "PX", "30000"]))) await sleep(2);
    const count = Number(await client.get("count"));
    await sleep(1);
    await client.set("count", String(count + 1));
    if (!(await client.eval(RELEASE, { keys: [key], arguments: [token] }))) throw new Error("lost");
    await sleep(2);
  }
  await client.close();
}

main(...process.argv.slice(2));
