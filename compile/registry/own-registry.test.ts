import bcrypt from "bcryptjs";
import { expect, test } from "vitest";
import { planFromDocument } from "../load.ts";
import { planPackages } from "../preview/fresh-host.ts";
import { renderNode } from "../preview/render.ts";

const HUB = "hub.example.test:8080";
const login = { username: "robot$ci", password: 'pa"ss\\word' };
const hub = { name: "hub", address: "192.0.2.5", roles: ["registry"] };
const planWith = (spec) =>
  planFromDocument({
    metadata: { name: "site" },
    spec: { nodes: [hub], images: { registry: HUB }, registries: { [HUB]: { plainHTTP: true, ...login } }, ...spec },
  });

function rendered(plan, path) {
  return renderNode(plan, plan.spec.nodes[0], { addresses: new Map() }).get(path);
}

test("its bare name resolves to its node, and its login file is private and stays the same", () => {
  expect(rendered(planWith({}), "/etc/hosts").body.toString()).toContain("192.0.2.5 hub.example.test\n");
  const logins = rendered(planWith({}), "/etc/kkctl-registry/htpasswd");
  const [username, hash] = logins.body.toString().trim().split(":");
  expect([username, bcrypt.compareSync(login.password, hash), logins.mode]).toEqual([login.username, true, 0o600]);
  expect(rendered(planWith({}), "/etc/kkctl-registry/htpasswd")).toEqual(logins);
});

test.each([
  [{ images: {} }, "no images.registry"],
  [{ registries: {} }, "has no login"],
  [{ registries: { [HUB]: { ...login, username: "a:b" } } }, "this user name"],
  [{ registries: { [HUB]: { ...login, password: "x".repeat(73) } } }, "so long a password"],
  [{ nodes: [{ ...hub, address: "hub.example.test" }] }, "IP address behind"],
  [{ nodes: [hub, { ...hub, name: "two", address: "192.0.2.6" }] }, "is the registry already"],
  [{ ownRegistry: { cert: { file: "a" } } }, "both a cert and its key"],
  [{ bundle: { distributions: [1, 2].map(() => ({ os: "debian", version: "13" })) } }, "listed twice"],
])("%j is refused", (spec, message) => {
  expect(() => planWith(spec)).toThrow(message);
});

test("a distribution's packages follow its family, and are found with no secret read", () => {
  const plan = planWith({
    nodes: [{ ...hub, roles: ["control-plane", "registry"] }],
    kubernetes: { version: "v1.34.3", network: { plugin: "bridge" } },
    registries: { [HUB]: { username: "site", password: { env: "UNSET" } } },
    packages: [
      { name: "nfs-common", select: { os: "debian" } },
      { name: "nfs-utils", select: { os: "rhel" } },
    ],
  });
  const names = (os, version = "1") =>
    planPackages(plan, { os, version, repositories: [] }, "arm64").map(({ name }) => name);
  expect(names("ubuntu")).toEqual(expect.arrayContaining(["nfs-common", "conntrack", "iproute2"]));
  expect(names("rocky")).toEqual(expect.arrayContaining(["nfs-utils", "conntrack-tools", "iproute"]));
  expect(names("amzn", "2")).toEqual(expect.arrayContaining(["nfs-utils", "iptables"]));
  expect(names("amzn", "2023")).toEqual(expect.arrayContaining(["iptables-nft"]));
  expect(names("amzn", "2023")).not.toContain("nfs-utils");
  expect(names("rocky")).not.toContain("nfs-common");
});
