import { expect, it } from "vitest";
import { apiRootOf } from "../../shared/registry/model.ts";
import { parseVersion } from "../../shared/values/version.ts";
import { nodeRoute, withPlannedFiles } from "./node-settings.ts";

const FOLDER = "/etc/containerd/certs.d/quay.io";
const SERVER = 'server = "https://own.test"\n';

async function routeOn(release, files) {
  const host = withPlannedFiles({ readText: async () => undefined, list: async () => [] }, files);
  const settings = { config: {}, configPath: "", release: parseVersion(release) };
  return (await nodeRoute(host, settings, "quay.io", "https://quay.io")).route.map(({ endpoint }) => endpoint);
}

it.each([
  ["1.6.20", SERVER, "quay.io"],
  ["1.7.31", SERVER, "quay.io"],
  ["1.7.32", SERVER, "own.test"],
  ["2.0.0", SERVER, "own.test"],
  ["1.6.20", `${SERVER}[host]\n`, "own.test"],
])("containerd %s with %j asks %s", async (release, text, asked) => {
  const route = await routeOn(release, { [`${FOLDER}/hosts.toml`]: text });
  expect(route.map(apiRootOf)).toEqual([`https://${asked}/v2`]);
});

it.each([
  ["1.7.24", "skip_verify = true\n"],
  ["2.0.0", ""],
])("containerd %s takes the folder's certificates in place of %j", async (release, text) => {
  const route = await routeOn(release, { [`${FOLDER}/hosts.toml`]: text, [`${FOLDER}/ca.crt`]: "a CA" });
  expect(route).toMatchObject([{ authority: "quay.io", ca: "a CA", skipVerify: false }]);
});
