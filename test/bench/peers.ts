import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { labPlan, serveFolder } from "../support/index.ts";
import { repeated, say, seconds } from "./measure.ts";
import { ONE_WAVE } from "./twenty-hosts.ts";

const BYTES = 200_000_000;
const MEGABITS = 500;
const TARGET = "/opt/artifact";

/** All that 10.99.0.1 sends leaves by the bridge's own interface. What hosts send each other does not. */
const LINK = "br0";

export async function* peersRow({ site, longRepeats }) {
  const { lab, hosts, run } = await site.open();
  const folder = await lab.tempDir("artifact");
  const source = join(folder, "artifact");
  const server = await serveFolder(lab, folder);
  const onAll = (argv) => Promise.all(hosts.map((host) => host.output(argv)));
  const sent = async () =>
    JSON.parse((await lab.exec(["ip", "-s", "-j", "link", "show", LINK])).stdout)[0].stats64.tx.bytes;

  async function deliver(work) {
    const before = await sent();
    const time = await seconds(work);
    const copies = ((await sent()) - before) / BYTES;
    assert.deepEqual(new Set(await onAll(["stat", "--format=%s", TARGET])), new Set([String(BYTES)]));
    await onAll(["rm", TARGET]);
    return { time, copies };
  }

  await run("apply", (await labPlan(lab)).path); // takes back what another row applied
  await lab.exec(`tc qdisc add dev ${LINK} root tbf rate ${MEGABITS}mbit burst 2mb latency 100ms`);
  const { path } = await labPlan(lab, { spec: { files: [{ path: TARGET, source }], rollout: ONE_WAVE } });
  const rounds = await repeated(longRepeats, async () => {
    say("delivering an artifact");
    await writeFile(source, randomBytes(BYTES));
    const ours = await deliver(() => run("apply", path));
    const download = ["curl", "--fail", "--silent", "--output", TARGET, `${server.url}/artifact`];
    return { ours, theirs: await deliver(() => onAll(download)) };
  });

  const figure = (work, unit, field) => ({
    work,
    unit,
    samples: rounds.map(({ ours }) => ours[field]),
    baseline: { name: "curl on each host", samples: rounds.map(({ theirs }) => theirs[field]) },
  });
  yield { ...figure(`Sent to give ${hosts.length} hosts 200 MB`, "copies", "copies"), target: { under: 3 } };
  const time = figure(`The time for it, with the sender's link at ${MEGABITS} Mbit/s`, "s", "time");
  yield { ...time, target: { times: 0.5 } };
}
