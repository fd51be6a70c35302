import { mkdirSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { formatContext } from "../../shared/tls/context-file.ts";
import { startSite } from "../coordinator/site.ts";
import { freePort, runKkctl, tempDir } from "../support/index.ts";

/** A standing coordinator with metrics, confined agents, and a kkctl home for each role that is asked for. */
export async function startOperatorSite(size, { standing = true } = {}) {
  const site = await startSite();
  const metrics = { host: "127.0.0.1", port: await freePort() };
  const anotherCoordinator = (options) => site.coordinator({ standing, timing: { observeMs: 1500 }, ...options });
  const coordinator = await anotherCoordinator({ metrics });
  const fleet = await site.fleet(coordinator.admin, "prod", size);
  async function homeOf(role) {
    const home = tempDir("home");
    const addresses = [`127.0.0.1:${coordinator.port}`];
    const input = formatContext({ addresses, credentials: await site.credentialsOf(role) });
    const added = await runKkctl(["context", "add", "site", "-"], { home, input });
    if (added.exitCode !== 0) throw new Error(added.stderr);
    return home;
  }
  const metricsUrl = `http://127.0.0.1:${metrics.port}`;
  return { ...site, coordinator, anotherCoordinator, fleet, anotherFleet: site.fleet, homeOf, metricsUrl };
}

export function put(path, content) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, content);
}
