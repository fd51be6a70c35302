import { readFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { afterAll, beforeAll, expect, it } from "vitest";
import { formatKeys } from "../../shared/coordinator-home/keys.ts";
import { COORDINATOR_BUNDLE } from "../coordinator/standing.ts";
import { grpcurlPath } from "../lab/cache/binaries.ts";
import { promtoolPath } from "../lab/cache/debian.ts";
import { tempDir } from "../support/index.ts";
import { put, startOperatorSite } from "./site.ts";

let site, promtool, grpcurlProgram, failed;
const dir = tempDir("monitoring");
const scrape = async () => (await fetch(`${site.metricsUrl}/metrics`)).text();
const statusOf = async (path) => (await fetch(site.metricsUrl + path)).status;

/** `as` names a folder with a certificate, or is empty for a caller that has none. */
function grpcurl(as, port, ...args) {
  const own = as ? ["-cert", join(dir, as, "cert.pem"), "-key", join(dir, as, "key.pem")] : ["-connect-timeout", "2"];
  const data = typeof args.at(-1) === "object" ? ["-d", JSON.stringify(args.pop())] : [];
  const flags = ["-cacert", join(dir, "probe/ca.pem"), "-servername", "kkctl", ...own, ...data];
  return execa(grpcurlProgram, [...flags, `127.0.0.1:${port}`, ...args], { reject: false, all: true });
}

beforeAll(async () => {
  [site, promtool, grpcurlProgram] = await Promise.all([startOperatorSite(3), promtoolPath(), grpcurlPath()]);
  await site.coordinator.admin.apply(site.fleet.plan("one\n"));
  failed = await site.coordinator.admin.apply(site.fleet.failingOn("n2", "two\n"));
  put(join(dir, "keys.json"), formatKeys(site));
  await execa(process.execPath, [COORDINATOR_BUNDLE, "certificate", "--keys", "keys.json", "--out", "probe"], {
    cwd: dir,
  });
  const viewer = await site.credentialsOf("viewer");
  put(join(dir, "viewer/cert.pem"), viewer.certificatePem);
  put(join(dir, "viewer/key.pem"), viewer.keyPem);
});
afterAll(() => site?.stop());

it("counts runs and nodes, in a form that promtool accepts, with every series that the alerts use", async () => {
  put(site.fleet.nodes[2].path(), "edited\n");
  await expect
    .poll(scrape, { timeout: 60_000 })
    .toContain('kkctl_node_trouble{plan="prod",node="n3",state="drifted"} 1');
  const text = await scrape();
  expect(text).toContain('kkctl_plan_nodes{plan="prod"} 3');
  expect(text).toContain('kkctl_runs_total{plan="prod",operation="apply",state="succeeded"} 1');
  expect(text).toContain('kkctl_tasks_total{plan="prod",state="failed"} 1');
  expect(text).toMatch(/^kkctl_last_run_end_timestamp_seconds\{.*state="rolled-back"\} \d{10}/m);
  await execa(promtool, ["check", "metrics"], { input: text });
  const named = ["deploy/alerts.yaml", "docs/guides/monitoring.md"].flatMap((file) =>
    readFileSync(file, "utf8").match(/kkctl_\w+/g),
  );
  for (const name of new Set(named)) expect(text).toContain(`# TYPE ${name} `);
});

it("has alerts that promtool accepts, and that fire", async () => {
  await execa(promtool, ["check", "rules", "--lint-fatal", "deploy/alerts.yaml"]);
  await execa(promtool, ["test", "rules", "test/operator/alerts.yaml"]);
});

it("logs a failure with its run, node and step", () => {
  const lines = readFileSync(site.logFile, "utf8").trim().split("\n");
  expect(lines.map((line) => JSON.parse(line))).toContainEqual(
    expect.objectContaining({ level: "warn", plan: "prod", run: failed.id, node: "n2", step: "file:/etc/link/below" }),
  );
});

it("lets grpcurl list, describe and call both servers", async () => {
  const servers = [
    ["viewer", site.coordinator.port, "CoordinatorService", "GetStatus", '"name": "n1"'],
    ["probe", site.fleet.nodes[0].port, "AgentService", "GetFacts", '"confined": true'],
  ];
  for (const [as, port, name, method, answer] of servers) {
    const service = `kkctl.v1.${name}`;
    const ask = async (...args) => (await grpcurl(as, port, ...args)).all;
    expect((await ask("list")).split("\n")).toEqual(expect.arrayContaining([service, "grpc.health.v1.Health"]));
    expect(await ask("describe")).toContain(`rpc ${method} (`);
    expect(await ask("describe", `${service}.${method}`)).toContain("is a method");
    expect(await ask("describe", "kkctl.v1.Nothing")).toContain("not found");
    expect(await ask(`${service}/${method}`)).toContain(answer);
    expect(await ask("grpc.health.v1.Health/Check", { service })).toContain('"SERVING"');
    expect(await ask("grpc.health.v1.Health/Check", { service: "nothing" })).toContain("NotFound");
  }
});

it("keeps health and reflection behind the same mutual TLS", async () => {
  const agent = site.fleet.nodes[0].port;
  expect((await grpcurl("viewer", agent, "list")).all).toContain("PermissionDenied");
  for (const { exitCode, stdout } of await Promise.all(
    [agent, site.coordinator.port].map((port) => grpcurl("", port, "list")),
  )) {
    expect({ exitCode, stdout }).toEqual({ exitCode: 1, stdout: "" });
  }
});

it("stays alive but is not ready while NATS is down", async () => {
  expect(await statusOf("/readyz")).toBe(200);
  const watch = grpcurl("viewer", site.coordinator.port, "grpc.health.v1.Health/Watch");
  let watched = "";
  watch.stdout.on("data", (chunk) => {
    watched += chunk;
  });
  await expect.poll(() => watched, { timeout: 60_000 }).toContain('"SERVING"');
  await site.nats.servers[0].kill();
  const [alive, ready, text] = await Promise.all([statusOf("/healthz"), statusOf("/readyz"), scrape()]);
  expect([alive, ready]).toEqual([200, 503]);
  expect(text).toContain("kkctl_store_up 0");
  await expect.poll(() => watched, { timeout: 60_000 }).toContain("NOT_SERVING");
  watch.kill();
  await site.nats.servers[0].start();
  await expect.poll(() => statusOf("/readyz"), { timeout: 60_000 }).toBe(200);
});
