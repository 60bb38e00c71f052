// The drain trial for graphile-worker, with its batching enabled: `node graphile.mjs URL JOB_COUNT`.
// Prints jobs per second, and exits with 1 unless each job ran exactly once.
import { setTimeout } from "node:timers/promises";
import { Logger, makeWorkerUtils, run } from "graphile-worker";

const BATCH_SIZE = 1000;
const POLL_INTERVAL_MS = 10;

const connectionString = process.argv[2];
const jobCount = Number(process.argv[3]);
const sharedOptions = { connectionString, logger: new Logger(() => () => {}) };
const utils = await makeWorkerUtils(sharedOptions);
const executeSql = (sql) => utils.withPgClient((client) => client.query(sql));

await utils.migrate();
for (let firstIndex = 0; firstIndex < jobCount; firstIndex += BATCH_SIZE) {
  await utils.addJobs(
    Array.from({ length: BATCH_SIZE }, (_, offset) => ({ identifier: "job", payload: { n: firstIndex + offset } })),
  );
}
await executeSql("ANALYZE");

const jobStarts = [];
async function recordStart(payload) {
  jobStarts.push({ index: payload.n, startedAt: performance.now() });
}
const worker = { ...sharedOptions, concurrentJobs: 100, localQueue: { size: 500 }, completeJobBatchDelay: 0 };
await run({ preset: { worker }, crontab: "", taskList: { job: recordStart } });
do {
  await setTimeout(POLL_INTERVAL_MS);
} while (jobStarts.length < jobCount || (await executeSql("SELECT 1 FROM graphile_worker.jobs LIMIT 1")).rowCount);
console.log((jobCount * 1000) / (performance.now() - jobStarts[0].startedAt));

const distinctCount = new Set(jobStarts.map(({ index }) => index)).size;
process.exit(jobStarts.length === jobCount && distinctCount === jobCount ? 0 : 1);
