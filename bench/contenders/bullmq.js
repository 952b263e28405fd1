// `node bullmq.js producer` and `node bullmq.js worker CONCURRENCY`. bullmq.py drives both with
// lines of JSON.
const { createInterface } = require("node:readline");
const { Queue, Worker } = require("bullmq");

const { hostname: host, port } = new URL(process.env.BENCH_REDIS);
const connection = { host, port };
const lines = createInterface({ input: process.stdin });

async function producer() {
  const queue = new Queue("default", { connection });
  for await (const line of lines) {
    const [name, rows, bulk] = JSON.parse(line);
    const opts = { removeOnComplete: name !== "echo" };
    while (rows.length) {
      if (bulk) await queue.addBulk(rows.splice(0, 1000).map((data) => ({ name, data, opts })));
      else for (const data of rows.splice(0)) await queue.add(name, data, opts);
    }
    console.log();
  }
}

function worker(concurrency) {
  const released = new Promise((resolve) => lines.once("line", resolve));
  const begun = [];
  setInterval(() => console.log(JSON.stringify(begun.splice(0))), 20);

  async function run({ name, data: [number] }) {
    begun.push([name, number, Number(process.hrtime.bigint()) / 1e9]);
    if (name === "hold") await released;
    if (name === "echo") return number;
  }
  new Worker("default", run, { connection, concurrency: Number(concurrency) });
}

({ producer, worker })[process.argv[2]](process.argv[3]);
