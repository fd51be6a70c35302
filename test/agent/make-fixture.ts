// Writes a node's folder as this release's built agent leaves it, for later ones to open.
import { cpSync, rmSync } from "node:fs";
import { PRODUCT_VERSION, packageFile } from "../../shared/product.ts";
import { createAuthority, issueCredentials } from "../../shared/tls/issue.ts";
import { tempDir } from "../support/temp-dir.ts";
import { blockStep, connectAgent, enrolFolder, fileStep, spawnAgent } from "./agents.ts";
import { put } from "./engine.ts";

/** These fill a segment of the journal, so that the state has a ledger as well as records to replay onto it. */
const EMPTY_TASKS = 100;

const [root, authority] = [tempDir("node"), await createAuthority("fixture CA")];
put(root, "/etc/motd", "original\n");
put(root, "/etc/hosts", "127.0.0.1 localhost\n");
await enrolFolder(root, authority, "n1");
const agent = await spawnAgent(root);
const client = connectAgent(agent.port, await issueCredentials(authority, { role: "coordinator", name: "fixture" }));

async function apply(revision, epoch) {
  const steps = [
    fileStep("/etc/motd", `revision ${revision}\n`),
    blockStep("/etc/hosts", `10.0.0.${revision} n1\n`),
    fileStep("/etc/app/app.conf", "token=example-token\n", { sensitive: true }),
  ];
  const membership = { plan: "prod", node: "n1", revision, podSubnets: ["10.233.64.0/24"] };
  const { failure } = await client.run(steps, {
    id: `run-${revision}/host`,
    run: `run-${revision}`,
    epoch,
    membership,
  });
  if (failure) throw new Error(failure.message);
}

try {
  await apply(1, 2n);
  for (let task = 0; task < EMPTY_TASKS; task++) await client.run([], { id: `run-1/${task}`, run: "run-1", epoch: 2n });
  await apply(2, 3n);
} finally {
  client.close();
  await agent.stop();
}
const folder = packageFile(`test/fixtures/agent-${PRODUCT_VERSION}`);
rmSync(folder, { recursive: true, force: true });
cpSync(root, folder, { recursive: true });
