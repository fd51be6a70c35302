import { expect, it } from "vitest";
import { parse } from "yaml";
import { planFromDocument } from "../../load.ts";
import { k3sRefusals } from "./refusals.ts";
import { k3sRegistrySteps } from "./registries.ts";

const planOf = (version, images) =>
  planFromDocument({
    metadata: { name: "p" },
    spec: {
      nodes: [{ name: "s1", address: "192.0.2.1", roles: ["control-plane"] }],
      kubernetes: { distribution: "k3s", version, network: { plugin: "flannel" } },
      mirrors: { "docker.io": ["r.test"] },
      images,
    },
  });

const MOVED = { registry: "r.test", namespace: "site" };

// k3s makes a last endpoint of this address the default one, and writes no rewrites for that.
it("lists Docker Hub where k3s asks it for the names as they were published", () => {
  const { body } = k3sRegistrySteps(planOf("v1.30.4+k3s1", MOVED), "k3s.service").at(-1).kind.value;
  expect(parse(Buffer.from(body.value).toString()).mirrors["docker.io"]).toEqual({
    endpoint: ["https://r.test", "https://registry-1.docker.io"],
    rewrite: { "^rancher/(.*)": "site/$1" },
  });
});

it("warns of a k3s that would ask Docker Hub for the rewritten names", () => {
  expect(k3sRefusals(planOf("v1.28.5+k3s1", MOVED))).toMatchObject([
    { warning: true, message: expect.stringContaining("docker.io/site/"), remedy: "Use v1.28.6+k3s1 or later." },
  ]);
  expect(k3sRefusals(planOf("v1.28.6+k3s1", MOVED))).toEqual([]);
  expect(k3sRefusals(planOf("v1.28.5+k3s1", { registry: "r.test" }))).toEqual([]);
});
